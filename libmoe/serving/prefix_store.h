#pragma once

#include <filesystem>
#include <future>
#include <list>

#include "libmoe/serving/history.h"

namespace moe {

/// Conversations on disk, one in each file, which outlast the process. Several stores, of any models and processes, may
/// share a folder and its limit. One thread uses a store at a time.
///
/// It is only a cache: a file that is damaged, or that cannot be written, costs the time to read its tokens again.
class PrefixStore {
public:
    struct Options {
        std::filesystem::path folder;  ///< from `prepare_folder`
        uint64_t max_bytes;
        uint64_t model_identity;
        /// Any thread may call it.
        std::function<void(std::string_view)> warn = [](std::string_view) {};
    };

    struct Entry {
        History history;  ///< whose checkpoints have only their lengths
        std::filesystem::path path;
    };

    struct Conversation {
        History history;
        SavedSequence saved;
    };

    /// Makes a folder within `parent` that only this user may enter, and returns it. Throws bad input if it cannot.
    static std::filesystem::path prepare_folder(const std::filesystem::path& parent);

    /// It lists the conversations that a decoder with these limits can take.
    PrefixStore(Options options, const Limits& limits, size_t checkpoint_bytes);

    const std::list<Entry>& entries() const { return entries_; }
    /// Nothing if the file has gone or is damaged. The entry is then dropped.
    std::optional<Conversation> read(const Entry& entry);

    bool has_room_for(uint64_t bytes) const { return bytes <= options_.max_bytes; }
    /// Writes on another thread, once the last write has ended. It takes the place of this conversation's earlier
    /// turns, and of the files that were used longest ago if the folder is full.
    void write(History history, SavedSequence saved);
    /// Drops the entries whose files have gone, or could not be written.
    void forget_missing();

private:
    void make_room(uint64_t bytes) const;
    void write_file(const std::filesystem::path& path, const Conversation& conversation) const;

    Options options_;
    CacheTypes cache_types_;
    std::string name_start_;  ///< of the files of this model, with these settings
    std::list<Entry> entries_;
    std::future<void> writing_;  ///< last, so that it ends first
};

}  // namespace moe
