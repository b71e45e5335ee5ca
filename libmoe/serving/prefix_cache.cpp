#include "libmoe/serving/prefix_cache.h"

#include <algorithm>
#include <cmath>

namespace moe {
namespace {

/// Restoring this many tokens costs about as much as reading one.
constexpr int restoring_gain = 256;
/// Conversations are thinned to this many checkpoints before any is dropped whole.
constexpr size_t few_checkpoints = 4;

}  // namespace

PrefixCache::PrefixCache(Decoder& decoder, size_t budget_bytes)
    : decoder_(decoder),
      budget_bytes_(budget_bytes),
      reach_(decoder.reach()),
      checkpoint_bytes_(decoder.checkpoint_bytes()),
      slots_(decoder.limits().sequences) {}

bool PrefixCache::has_free_sequence() const {
    return !std::ranges::all_of(slots_, &Entry::is_taken);
}

int PrefixCache::Request::boundary_within(int length) const {
    const auto after = std::ranges::upper_bound(message_ends, length);
    return std::max(length / block_tokens * block_tokens, after == message_ends.begin() ? 0 : *std::prev(after));
}

PrefixCache::Source PrefixCache::best_source(const Request& request) {
    Source best;
    const auto consider = [&](Entry& entry) {
        const History& history = entry.history;
        if (entry.is_private || history.owner != request.owner) {
            return;
        }
        const int shared = history.shared_with(request.prompt);
        int length = std::min(shared, static_cast<int>(request.prompt.size()) - 1);
        if (length < history.length() || entry.is_lent) {  // Otherwise it goes on from the end of an answer.
            const Checkpoint* checkpoint = history.checkpoint_within(length);
            const int boundary = request.boundary_within(length);
            length = history.length() - boundary <= reach_ ? boundary : checkpoint == nullptr ? 0 : checkpoint->length;
        }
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
    const size_t bytes = decoder_.state_bytes(sequence_of(slot));
    if (slot.history.tokens.empty() || bytes > budget_bytes_) {
        return;
    }
    make_room(bytes);
    parked_.push_back({slot.history, decoder_.save(sequence_of(slot))});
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
