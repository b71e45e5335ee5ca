#pragma once

#include <list>

#include "libmoe/serving/prefix_store.h"

namespace moe {

/// Lends out a decoder's sequences, each starting from as much of its prompt as has been read before.
///
/// A KV cache can be cut back to any length, but recurrent state only to a checkpoint. A conversation that must give
/// its sequence up is parked in RAM. Checkpoints and parked conversations share one budget. Long ones may also
/// be kept on disk, from where they come back as parked ones.
///
/// How much of a prompt was reused shows in the response and in its timing. If that were exact, a client could guess
/// another's prompt a token at a time. So prompts resume only at a few places, and only from those of the same owner.
class PrefixCache {
public:
    static constexpr size_t max_checkpoints = 32;  ///< of one conversation
    static constexpr size_t max_parked = 64;

    static constexpr int block_tokens = 64;

    struct Request {
        std::span<const Token> prompt;
        std::vector<int> message_ends;     ///< ascending lengths
        int kept_length;                   ///< The next turn will begin with this many tokens of the prompt.
        std::optional<std::string> owner;  ///< none to reuse nothing
        std::optional<int> sequence;       ///< none for any

        /// The last end of a message or of a block that is no further than `length`.
        int boundary_within(int length) const;
    };

    struct Lease {
        int sequence;
        int cached;  ///< tokens of the prompt that the sequence has; never all, since the last must give logits
        int known;   ///< tokens that some earlier prompt began with, whether or not they could be used
    };

    PrefixCache(Decoder& decoder, size_t budget_bytes, const std::optional<PrefixStore::Options>& store);

    /// Whether one is neither lent nor reserved.
    bool has_free_sequence() const;
    Lease lend(const Request& request);
    void give_back(int sequence);
    /// For a sequence whose state is invalid.
    void forget(int sequence);
    /// Forgets a sequence, and lends it from now on only to a request that names it.
    void reserve(int sequence) { slots_[sequence] = {.is_reserved = true}; }

    /// Tells that the decoder has read one more token.
    void append(int sequence, Token token) { slots_[sequence].history.tokens.push_back(token); }

    std::span<const Token> tokens_of(int sequence) const { return slots_[sequence].history.tokens; }

    bool takes_checkpoints() const { return checkpoint_bytes_ > 0 && checkpoint_bytes_ <= budget_bytes_; }
    void take_checkpoint(int sequence);
    int tokens_since_checkpoint(int sequence) const;

    /// Begins to write a sequence to the store, if there is one, and if that would spare enough reading.
    void keep_on_disk(int sequence);

    size_t size_bytes() const;
    size_t parked_count() const { return parked_.size(); }

private:
    /// A conversation, which lies in the decoder or else in `saved`.
    struct Entry {
        History history = {};
        std::optional<SavedSequence> saved = {};
        bool is_lent = false;
        bool is_private = false;  ///< to its job, and forgotten after it
        bool is_reserved = false;

        bool is_taken() const { return is_lent || is_reserved; }
    };

    struct Source {
        Entry* entry = nullptr;
        int length = 0;
        int known = 0;
        bool is_replaced = false;  ///< by the prompt, which is its next turn
    };

    int sequence_of(const Entry& slot) const { return static_cast<int>(&slot - slots_.data()); }
    int resumable_length(const History& history, const Request& request, bool has_ended) const;
    int stored_length(const History& history) const;
    void recall(const Request& request);
    Source best_source(const Request& request);
    Entry& choose_slot(const Source& source);
    void load(Entry& slot, const Source& source);
    void park(const Entry& slot);
    void make_room(size_t bytes);
    bool evict();

    Decoder& decoder_;
    size_t budget_bytes_;
    int reach_;                ///< how far a sequence can be cut back with no checkpoint
    size_t checkpoint_bytes_;  ///< 0 without recurrent state
    std::vector<Entry> slots_;
    std::list<Entry> parked_;
    std::optional<PrefixStore> store_;
    const Entry* in_use_ = nullptr;  ///< is being loaded, and may not be evicted
    int64_t uses_ = 0;
};

}  // namespace moe
