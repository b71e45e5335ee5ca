#include "libmoe/experts/cache_policy.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace moe {
namespace {

constexpr float half_life_tokens = 32;
constexpr float least_lead = 1;
/// A long prompt leaves this much of the old scores, to rank experts until it has counted their layer.
constexpr float least_memory = 0x1p-10F;
/// Anything less becomes zero, long before it would be subnormal and slow.
constexpr float negligible_score = 1e-9F;

struct SizeClass {
    size_t expert_bytes;
    int experts = 0;
    int slots = 0;
};

/// Sorts the first `count` items by `key`, and drops the rest.
template <class Item, class Key>
void keep_least(std::vector<Item>& items, int count, const Key& key) {
    const auto end = items.begin() + std::min<ptrdiff_t>(count, std::ssize(items));
    std::partial_sort(items.begin(), end, items.end(),
                      [&](const Item& left, const Item& right) { return key(left) < key(right); });
    items.erase(end, items.end());
}

}  // namespace

CachePolicy::CachePolicy(std::span<const CacheableLayer> layers, size_t cache_bytes)
    : layers_(static_cast<int>(layers.size())) {
    std::vector<SizeClass> classes;
    for (int layer = 0; layer < layers_; ++layer) {
        const auto& [experts, expert_bytes, fixed] = layers[layer];
        experts_.resize(std::max<size_t>(experts_.size(), experts * layers.size()));
        auto found = std::ranges::find(classes, expert_bytes, &SizeClass::expert_bytes);
        found = found == classes.end() ? classes.insert(found, {expert_bytes}) : found;
        for (int expert = 0; expert < experts; ++expert) {
            if (!std::ranges::binary_search(fixed, expert)) {
                experts_[index_of({layer, expert})].size_class = static_cast<int>(found - classes.begin());
                ++found->experts;
            }
        }
    }
    // The sizes take turns, so that any stretch of the memory has its share of each.
    for (size_t used_bytes = 0; !classes.empty();) {
        const auto next = std::ranges::min_element(classes, {}, [&](const SizeClass& size) {
            const bool fits = size.slots < size.experts && size.expert_bytes <= cache_bytes - used_bytes;
            return fits ? (size.slots + 0.5) / size.experts : INFINITY;
        });
        if (next->slots == next->experts || next->expert_bytes > cache_bytes - used_bytes) {
            break;
        }
        slots_.push_back({static_cast<int>(next - classes.begin()), used_bytes, used_bytes + next->expert_bytes});
        used_bytes += next->expert_bytes;
        ++next->slots;
    }
    size_classes_ = static_cast<int>(classes.size());
    scores_.resize(experts_.size());
    candidates_.reserve(experts_.size());
    incoming_.reserve(experts_.size());
    victims_.reserve(slots_.size());
    swaps_.reserve(slots_.size());
}

void CachePolicy::open_batch(int tokens) {
    const float token_memory = std::exp2(-1 / half_life_tokens);
    const float memory = std::exp2(static_cast<float>(-tokens) / half_life_tokens);
    use_weight_ = (1 - memory) / (1 - token_memory) / static_cast<float>(tokens);
    const float factor = std::max(memory, least_memory);
    for (float& score : scores_) {
        score = score > negligible_score ? score * factor : 0;
    }
}

void CachePolicy::list_candidates(float least_score) {
    candidates_.clear();
    for (int index = 0; index < std::ssize(experts_); ++index) {
        if (scores_[index] >= least_score && experts_[index].size_class != none && !experts_[index].has_slot) {
            candidates_.push_back(index);
        }
    }
}

std::span<const CachePolicy::Swap> CachePolicy::fill() {
    list_candidates(0);
    return match(slots(), none);
}

std::span<const CachePolicy::Swap> CachePolicy::choose(int most) {
    list_candidates(negligible_score);
    return match(most, layers_);
}

std::span<const CachePolicy::Swap> CachePolicy::choose_among(int layer, std::span<const int> experts) {
    candidates_.clear();
    for (const int expert : experts) {
        candidates_.push_back(index_of({layer, expert}));
    }
    return match(static_cast<int>(experts.size()), layer);
}

/// Pairs the best candidates of one size with the worst slots: empty ones, and those held up to `last_layer`.
void CachePolicy::propose(int size_class, int most, int last_layer) {
    incoming_.clear();
    std::ranges::copy_if(candidates_, std::back_inserter(incoming_),
                         [&](int index) { return experts_[index].size_class == size_class; });
    keep_least(incoming_, most, [&](int index) { return std::pair(-scores_[index], index); });

    victims_.clear();
    for (int index = 0; index < slots(); ++index) {
        const Slot& slot = slots_[index];
        if (slot.size_class == size_class && !slot.closed &&
            (slot.expert == none || (experts_[slot.expert].held && id_of(slot.expert).layer <= last_layer))) {
            victims_.push_back(index);
        }
    }
    const auto price_of = [&](int slot) {
        return slots_[slot].expert == none ? 0 : scores_[slots_[slot].expert] + least_lead;
    };
    keep_least(victims_, static_cast<int>(incoming_.size()), [&](int slot) { return std::pair(price_of(slot), slot); });

    for (size_t rank = 0; rank < victims_.size(); ++rank) {
        const int slot = victims_[rank];
        if (const float gain = scores_[incoming_[rank]] - price_of(slot); gain >= 0) {
            swaps_.push_back({slot, id_of(incoming_[rank]), id_of(slots_[slot].expert), gain});
        }
    }
}

std::span<const CachePolicy::Swap> CachePolicy::match(int most, int last_layer) {
    swaps_.clear();
    for (int size_class = 0; size_class < size_classes_; ++size_class) {
        propose(size_class, most, last_layer);
    }
    keep_least(swaps_, most, [](const Swap& swap) { return std::pair(-swap.gain, swap.slot); });
    for (const Swap& swap : swaps_) {
        Slot& slot = slots_[swap.slot];
        vacate(slot);
        slot.expert = index_of(swap.incoming);
        experts_[slot.expert].has_slot = true;
    }
    return swaps_;
}

void CachePolicy::vacate(Slot& slot) {
    if (slot.expert != none) {
        experts_[slot.expert] = {slot.size_class};
        slot.expert = none;
    }
}

std::span<const CachePolicy::Swap> CachePolicy::close_from(size_t offset) {
    swaps_.clear();
    for (int index = slots() - 1; index >= 0 && slots_[index].end > offset; --index) {
        swaps_.push_back({index, {}, id_of(slots_[index].expert), 0});
        vacate(slots_[index]);
        slots_[index].closed = true;
    }
    return swaps_;
}

void CachePolicy::reopen() {
    for (int index = slots() - 1; index >= 0 && slots_[index].closed; --index) {
        slots_[index].closed = false;
    }
}

}  // namespace moe
