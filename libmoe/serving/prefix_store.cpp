// A file has a `FileHeader`, the owner, the tokens, the checkpoints' lengths, the sequence's state and the
// checkpoints'.
#include "libmoe/serving/prefix_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "core/error.h"
#include "core/system.h"
#include "libmoe/model/fingerprint.h"

namespace moe {
namespace {

namespace fs = std::filesystem;

constexpr int file_version = 1;
constexpr std::string_view file_suffix = ".prefix";

struct FileHeader {
    uint64_t checksum;  ///< of all the rest
    uint64_t state_bytes;
    uint64_t checkpoint_bytes;
    uint32_t owner_bytes;
    uint32_t tokens;
    uint32_t checkpoints;
    int32_t kept_length;

    uint64_t head_bytes() const { return sizeof(FileHeader) + owner_bytes + 4 * (uint64_t{tokens} + checkpoints); }
    uint64_t file_bytes() const { return head_bytes() + state_bytes + checkpoints * checkpoint_bytes; }
};

template <class Range>
std::span<const std::byte> bytes_in(const Range& range) {
    return std::as_bytes(std::span(range));
}

std::vector<int> checkpoint_lengths(const History& history) {
    std::vector<int> lengths;
    for (const auto& checkpoint : history.checkpoints) {
        lengths.push_back(checkpoint->length);
    }
    return lengths;
}

/// All that follows the header.
std::vector<std::span<const std::byte>> parts_of(const PrefixStore::Conversation& conversation,
                                                 const std::vector<int>& lengths) {
    const History& history = conversation.history;
    std::vector parts = {bytes_in(history.owner), bytes_in(history.tokens), bytes_in(lengths),
                         bytes_in(conversation.saved.state)};
    for (const auto& checkpoint : history.checkpoints) {
        parts.push_back(bytes_in(checkpoint->state));
    }
    return parts;
}

FileHeader header_of(const PrefixStore::Conversation& conversation) {
    const History& history = conversation.history;
    const std::vector<int> lengths = checkpoint_lengths(history);
    std::vector<uint64_t> sums = {static_cast<uint64_t>(history.kept_length)};
    std::ranges::transform(parts_of(conversation, lengths), std::back_inserter(sums), checksum_of);
    return {checksum_of(bytes_in(sums)),
            conversation.saved.state.size(),
            lengths.empty() ? 0 : history.checkpoints.front()->state.size(),
            static_cast<uint32_t>(history.owner.size()),
            static_cast<uint32_t>(history.tokens.size()),
            static_cast<uint32_t>(lengths.size()),
            history.kept_length};
}

/// Without `with_state` it reads only what the index needs, and cannot check the checksum.
PrefixStore::Conversation read_file(const fs::path& path, bool with_state) {
    const File file(path);
    FileHeader header{};
    file.read(0, &header, sizeof header);
    const uint64_t size_bytes = file.size_bytes();
    if (std::max(header.state_bytes, header.checkpoint_bytes) > size_bytes || header.file_bytes() != size_bytes) {
        throw failure("{} has the wrong size", path.native());
    }
    uint64_t offset = sizeof header;
    const auto read_part = [&](auto& part, size_t count) {
        part.resize(count);
        file.read(offset, std::as_writable_bytes(std::span(part)));
        offset += bytes_in(part).size();
    };
    PrefixStore::Conversation found = {{.kept_length = header.kept_length}, {static_cast<int>(header.tokens), {}}};
    std::vector<int> lengths;
    read_part(found.history.owner, header.owner_bytes);
    read_part(found.history.tokens, header.tokens);
    read_part(lengths, header.checkpoints);
    read_part(found.saved.state, with_state ? header.state_bytes : 0);
    for (const int length : lengths) {
        Checkpoint checkpoint = {length};
        read_part(checkpoint.state, with_state ? header.checkpoint_bytes : 0);
        found.history.checkpoints.push_back(std::make_shared<const Checkpoint>(std::move(checkpoint)));
    }
    if (with_state && header_of(found).checksum != header.checksum) {
        throw failure("{} is damaged", path.native());
    }
    return found;
}

void remove_file(const fs::path& path) {
    std::error_code ignored;
    fs::remove(path, ignored);
}

/// A process that was killed while it wrote has left its file unlocked.
bool is_abandoned(const fs::path& path) try {
    return path.extension() == partial_suffix && File(path).try_lock();
} catch (const Error&) {
    return false;
}

}  // namespace

fs::path PrefixStore::prepare_folder(const fs::path& parent) {
    fs::path folder = parent / "moe-prefixes";
    std::error_code error;
    fs::create_directories(parent, error);
    struct stat status = {};
    if ((mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(folder.c_str(), &status) != 0) {
        throw bad_input("cannot create {}: {}", folder.native(), error ? error.message() : last_error());
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || chmod(folder.c_str(), S_IRWXU) != 0) {
        throw bad_input("{} is not a folder of this user's own, so it cannot keep prompts private", folder.native());
    }
    return folder;
}

PrefixStore::PrefixStore(Options options, const Limits& limits, size_t checkpoint_bytes)
    : options_(std::move(options)),
      cache_types_(limits.cache_types),
      name_start_(fmt::format("v{}-{:016x}-{}-{}-{}-", file_version, options_.model_identity,
                              name_of(cache_types_.keys), name_of(cache_types_.values), checkpoint_bytes)) {
    make_room(0);
    std::error_code ignored;
    for (const fs::path& path : fs::directory_iterator(options_.folder, ignored)) {
        if (path.extension() != file_suffix || !path.filename().native().starts_with(name_start_)) {
            continue;
        }
        try {
            if (History history = read_file(path, false).history; history.length() <= limits.context) {
                entries_.push_back({std::move(history), path});
            }
        } catch (const Error&) {
            remove_file(path);
        }
    }
}

std::optional<PrefixStore::Conversation> PrefixStore::read(const Entry& entry) {
    const fs::path path = entry.path;
    if (writing_.valid() && &entry == &entries_.back()) {
        writing_.wait();
    }
    try {
        Conversation found = read_file(path, true);
        found.saved.cache_types = cache_types_;
        std::error_code ignored;
        fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
        return found;
    } catch (const Error&) {
        remove_file(path);
        entries_.remove_if([&](const Entry& each) { return each.path == path; });
        return std::nullopt;
    }
}

/// The time of a file is that of its last use.
void PrefixStore::make_room(uint64_t bytes) const {
    std::vector<std::tuple<fs::file_time_type, fs::path, uint64_t>> files;
    std::error_code error;
    for (const fs::directory_entry& file : fs::directory_iterator(options_.folder, error)) {
        const uint64_t size_bytes = file.file_size(error);
        if (is_abandoned(file)) {
            remove_file(file);
        } else if (!error) {
            bytes += size_bytes;
            files.emplace_back(file.last_write_time(error), file, size_bytes);
        }
    }
    std::ranges::sort(files);
    for (const auto& [time, path, size_bytes] : files) {
        if (bytes > options_.max_bytes && path.extension() == file_suffix) {
            remove_file(path);
            bytes -= size_bytes;
        }
    }
}

void PrefixStore::write_file(const fs::path& path, const Conversation& conversation) const {
    const FileHeader header = header_of(conversation);
    const fs::path partial = path.native() + std::string(partial_suffix);
    try {
        if (!has_room_for(header.file_bytes())) {
            throw failure("it takes {}, which is more than the folder may hold", format_bytes(header.file_bytes()));
        }
        make_room(header.file_bytes());
        File file(partial, File::Mode::update);
        file.try_lock();
        fs::permissions(partial, fs::perms::owner_read | fs::perms::owner_write);
        const std::vector<int> lengths = checkpoint_lengths(conversation.history);
        std::vector parts = parts_of(conversation, lengths);
        parts.insert(parts.begin(), std::as_bytes(std::span(&header, 1)));
        uint64_t offset = 0;
        for (const std::span<const std::byte> part : parts) {
            file.write(std::exchange(offset, offset + part.size()),
                       {reinterpret_cast<const char*>(part.data()), part.size()});
        }
        file.publish_as(path);
    } catch (const std::exception& error) {
        remove_file(partial);
        options_.warn(fmt::format("a prefix is not kept on disk: {}", error.what()));
    }
}

void PrefixStore::write(History history, SavedSequence saved) {
    if (writing_.valid()) {
        writing_.wait();
    }
    std::vector<fs::path> earlier_turns;
    for (const auto& [earlier, path] : entries_) {
        if (earlier.owner == history.owner && earlier.shared_with(history.tokens) >= earlier.kept_length) {
            earlier_turns.push_back(path);
        }
    }
    std::random_device random;
    Entry entry = {history,
                   options_.folder / fmt::format("{}{:08x}{:08x}{}", name_start_, random(), random(), file_suffix)};
    for (auto& checkpoint : entry.history.checkpoints) {
        checkpoint = std::make_shared<const Checkpoint>(Checkpoint{checkpoint->length});
    }
    // The conversation is an argument, so that its memory is freed as soon as it is written.
    const auto replace = [this, path = entry.path, earlier_turns](Conversation conversation) {  // NOLINT(performance-*)
        write_file(path, conversation);
        if (std::error_code ignored; exists(path, ignored)) {
            std::ranges::for_each(earlier_turns, remove_file);
        }
    };
    writing_ = std::async(std::launch::async, replace, Conversation{std::move(history), std::move(saved)});
    entries_.push_back(std::move(entry));
}

void PrefixStore::forget_missing() {
    if (!writing_.valid() || writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
        entries_.remove_if([](const Entry& entry) {
            std::error_code ignored;
            return !exists(entry.path, ignored);
        });
    }
}

}  // namespace moe
