#include "libmoe/serving/prefix_cache.h"

#include <algorithm>
#include <cmath>

namespace moe {
namespace {

/// Restoring this many tokens costs about as much as reading one.
constexpr int restoring_gain = 256;
/// Conversations are thinned to this many checkpoints before any is dropped whole.
constexpr size_t few_checkpoints = 4;
/// A conversation is written whole, so it must have grown by this many tokens, and by this part of its length.
constexpr int least_stored_gain = 512;
constexpr int stored_gain_divisor = 16;
constexpr bool with_drafter = true;

}  // namespace

PrefixCache::PrefixCache(Decoder& decoder, size_t budget_bytes, const std::optional<PrefixStore::Options>& store)
    : decoder_(decoder),
      budget_bytes_(budget_bytes),
      reach_(decoder.reach()),
      checkpoint_bytes_(decoder.checkpoint_bytes()),
      slots_(decoder.limits().sequences) {
    if (store) {
        store_.emplace(*store, decoder.limits(), checkpoint_bytes_);
    }
}

bool PrefixCache::has_free_sequence() const {
    return !std::ranges::all_of(slots_, &Entry::is_taken);
}

int PrefixCache::Request::boundary_within(int length) const {
    const auto after = std::ranges::upper_bound(message_ends, length);
    return std::max(length / block_tokens * block_tokens, after == message_ends.begin() ? 0 : *std::prev(after));
}

int PrefixCache::resumable_length(const History& history, const Request& request, bool has_ended) const {
    const int length = std::min(history.shared_with(request.prompt), static_cast<int>(request.prompt.size()) - 1);
    if (length == history.length() && has_ended) {
        return length;  // It goes on from the end of an answer.
    }
    const Checkpoint* checkpoint = history.checkpoint_within(length);
    const int boundary = request.boundary_within(length);
    return history.length() - boundary <= reach_ ? boundary : checkpoint == nullptr ? 0 : checkpoint->length;
}

/// How much of this conversation its next turn would find in the store.
int PrefixCache::stored_length(const History& history) const {
    const Request next_turn = {
        std::span(history.tokens).first(std::min(history.kept_length + 1, history.length())), {}, 0, history.owner, {}};
    int length = 0;
    for (const PrefixStore::Entry& entry : store_->entries()) {
        if (entry.history.owner == history.owner) {
            length = std::max(length, resumable_length(entry.history, next_turn, true));
        }
    }
    return length;
}

void PrefixCache::keep_on_disk(int sequence) try {
    const Entry& slot = slots_[sequence];
    const int length = std::min(slot.history.kept_length, slot.history.length());
    const auto would_gain = [&] {
        return length - stored_length(slot.history) >= std::max(least_stored_gain, length / stored_gain_divisor);
    };
    if (!store_ || slot.is_private || length < least_stored_gain) {
        return;
    }
    store_->forget_missing();
    if (would_gain() && store_->has_room_for(decoder_.state_bytes(sequence, with_drafter))) {
        History history = slot.history;
        history.kept_length = length;
        history.checkpoints.erase(history.checkpoints.begin(),
                                  history.checkpoints.end() - std::min(history.checkpoints.size(), few_checkpoints));
        store_->write(std::move(history), decoder_.save(sequence, with_drafter));
    }
} catch (const std::exception&) {
    return;  // Memory is short, or the next batch will meet the same fault and report it.
}

/// Parks the stored conversation that serves the request best, if that is better than what RAM has.
void PrefixCache::recall(const Request& request) try {
    const PrefixStore::Entry* best = nullptr;
    int best_length = best_source(request).length + PrefixCache::block_tokens;
    for (const PrefixStore::Entry& entry : store_->entries()) {
        const int length = entry.history.owner == request.owner ? resumable_length(entry.history, request, true) : 0;
        if (length > best_length && length >= entry.history.length() / restoring_gain) {
            best = &entry;
            best_length = length;
        }
    }
    if (std::optional<PrefixStore::Conversation> found = best == nullptr ? std::nullopt : store_->read(*best)) {
        found->history.last_use = ++uses_;
        found->saved.has_drafter = with_drafter;
        parked_.push_back({std::move(found->history), std::move(found->saved)});
    }
} catch (const std::bad_alloc&) {
    return;  // The prompt is read instead.
}

PrefixCache::Source PrefixCache::best_source(const Request& request) {
    Source best;
    const auto consider = [&](Entry& entry) {
        const History& history = entry.history;
        if (entry.is_private || history.owner != request.owner) {
            return;
        }
        const int shared = history.shared_with(request.prompt);
        const int length = resumable_length(history, request, !entry.is_lent);
        const bool is_replaced = !entry.is_lent && shared > 0 && shared >= history.kept_length;
        best.known = std::max(best.known, request.boundary_within(shared));
        if (std::pair(length, is_replaced) > std::pair(best.length, best.is_replaced) &&
            (!entry.saved || length >= history.length() / restoring_gain)) {
            best = {&entry, length, best.known, is_replaced};
        }
    };
    std::ranges::for_each(slots_, consider);
    std::ranges::for_each(parked_, consider);
    return best;
}

PrefixCache::Entry& PrefixCache::choose_slot(const Source& source) {
    if (source.is_replaced && !source.entry->saved) {
        return *source.entry;
    }
    return *std::ranges::min_element(
        slots_, {}, [](const Entry& slot) { return std::pair(slot.is_taken(), slot.history.last_use); });
}

PrefixCache::Lease PrefixCache::lend(const Request& request) {
    if (store_) {
        recall(request);
    }
    const Source source = best_source(request);
    Entry& slot = request.sequence ? slots_[*request.sequence] : choose_slot(source);
    try {
        load(slot, source);
    } catch (...) {
        in_use_ = nullptr;
        forget(sequence_of(slot));
        throw;
    }
    if (source.is_replaced) {
        parked_.remove_if([&](const Entry& entry) { return &entry == source.entry; });
    }
    make_room(0);
    slot.is_lent = true;
    slot.is_reserved = false;
    slot.is_private = !request.owner;
    slot.history.owner = request.owner.value_or("");
    slot.history.kept_length = request.kept_length;
    slot.history.last_use = ++uses_;
    return {sequence_of(slot), source.length, source.known};
}

void PrefixCache::load(Entry& slot, const Source& source) {
    const int sequence = sequence_of(slot);
    in_use_ = source.entry;
    if (&slot != source.entry || !source.is_replaced) {
        park(slot);
    }
    in_use_ = nullptr;
    if (source.length == 0) {
        slot.history = {};
        decoder_.clear(sequence);
        return;
    }
    const History& history = source.entry->history;
    if (source.entry->saved) {
        decoder_.restore(sequence, *source.entry->saved);
    }
    const int holder = source.entry->saved ? sequence : sequence_of(*source.entry);
    if (history.length() - source.length <= reach_) {
        decoder_.resume(sequence, holder, {source.length});
    } else {
        decoder_.resume(sequence, holder, *history.checkpoint_within(source.length));
    }
    slot.history = history.first(source.length);
}

void PrefixCache::park(const Entry& slot) try {
    const size_t bytes = decoder_.state_bytes(sequence_of(slot), with_drafter);
    if (slot.history.tokens.empty() || bytes > budget_bytes_) {
        return;
    }
    make_room(bytes);
    parked_.push_back({slot.history, decoder_.save(sequence_of(slot), with_drafter)});
} catch (const std::bad_alloc&) {
    return;  // It will be read again.
}

void PrefixCache::give_back(int sequence) {
    Entry& slot = slots_[sequence];
    if (slot.is_private) {
        forget(sequence);
    }
    slot.is_lent = false;
    slot.history.kept_length = std::min(slot.history.kept_length, slot.history.length());
    slot.history.last_use = slot.history.tokens.empty() ? 0 : ++uses_;
}

void PrefixCache::forget(int sequence) {
    slots_[sequence] = {};  // The next loan clears or overwrites its state.
}

void PrefixCache::take_checkpoint(int sequence) try {
    if (!takes_checkpoints() || slots_[sequence].is_private || tokens_since_checkpoint(sequence) == 0) {
        return;
    }
    History& history = slots_[sequence].history;
    if (history.checkpoints.size() == max_checkpoints) {
        history.thin();
    }
    make_room(checkpoint_bytes_);
    history.checkpoints.push_back(std::make_shared<Checkpoint>(decoder_.checkpoint(sequence)));
} catch (const std::bad_alloc&) {
    return;  // An earlier one will serve.
}

int PrefixCache::tokens_since_checkpoint(int sequence) const {
    const History& history = slots_[sequence].history;
    return history.length() - (history.checkpoints.empty() ? 0 : history.checkpoints.back()->length);
}

size_t PrefixCache::size_bytes() const {
    // Only histories own checkpoints, so the shares of each add up to one. A server asks after every token.
    double checkpoints = 0;
    size_t bytes = 0;
    const auto count = [&](const Entry& entry) {
        bytes += entry.saved ? entry.saved->state.size() : 0;
        for (const auto& checkpoint : entry.history.checkpoints) {
            checkpoints += 1.0 / checkpoint.use_count();
        }
    };
    std::ranges::for_each(slots_, count);
    std::ranges::for_each(parked_, count);
    return bytes + std::lround(checkpoints) * checkpoint_bytes_;
}

void PrefixCache::make_room(size_t bytes) {
    while ((parked_.size() > max_parked || size_bytes() > budget_bytes_ - bytes) && evict()) {
    }
}

/// Gives up the least that is worth keeping. Returns false if nothing can go.
bool PrefixCache::evict() {
    // Thinning comes first, then parked conversations, and last the checkpoints of those in the decoder.
    enum Rank { has_many, is_parked, has_few, must_stay };
    const auto rank_of = [&](const Entry& entry) {
        const size_t count = entry.history.checkpoints.size();
        if (&entry == in_use_ || (count == 0 && !entry.saved)) {
            return must_stay;
        }
        return count > few_checkpoints && parked_.size() <= max_parked ? has_many : entry.saved ? is_parked : has_few;
    };
    Entry* victim = &slots_.front();
    const auto consider = [&](Entry& entry) {
        if (std::pair(rank_of(entry), entry.history.last_use) < std::pair(rank_of(*victim), victim->history.last_use)) {
            victim = &entry;
        }
    };
    std::ranges::for_each(slots_, consider);
    std::ranges::for_each(parked_, consider);

    const Rank rank = rank_of(*victim);
    if (rank == is_parked) {
        parked_.remove_if([&](const Entry& entry) { return &entry == victim; });
    } else if (rank != must_stay) {
        victim->history.thin();
    }
    return rank != must_stay;
}

}  // namespace moe
