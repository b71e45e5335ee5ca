// Which experts a GPU's cache should hold. It moves no data, so it serves recorded routes as well as a real run.
//
// Every expert has a score: its uses, which halve every 32 tokens. All layers compete for the slots of their size.
// An expert takes a slot when it leads the holder by a whole use, since its upload costs as much RAM traffic as a use.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace moe {

struct CacheableLayer {
    int experts = 0;  ///< none for a layer that the cache does not serve
    size_t expert_bytes = 0;
    std::span<const int> fixed = {};  ///< those that are in VRAM anyway, or are another GPU's
};

struct ExpertId {
    int layer = -1;  ///< negative for none
    int expert = 0;
};

/// The uploads that a cache may start, after a batch has added its allowance. Only a fraction of one is carried over.
inline double next_credit(double credit, double allowance) {
    return std::fmod(credit, 1) + allowance;
}

class CachePolicy {
public:
    /// The outgoing expert has left at once. The incoming one is not held until it has `arrived`.
    struct Swap {
        int slot;
        ExpertId incoming;
        ExpertId outgoing;
        float gain;
    };

    /// The slots are shared among the sizes in proportion to their experts.
    CachePolicy(std::span<const CacheableLayer> layers, size_t cache_bytes);

    int slots() const { return static_cast<int>(slots_.size()); }
    size_t offset_of(int slot) const { return slots_[slot].offset; }
    bool holds(ExpertId id) const { return experts_[index_of(id)].held; }
    float score_of(ExpertId id) const { return scores_[index_of(id)]; }

    /// Ages the scores by a batch, whose tokens then count alike.
    void open_batch(int tokens);
    void count_use(ExpertId id) { scores_[index_of(id)] += use_weight_; }

    // Each of these gives a list that lasts until the next call.

    /// Fills every empty slot, with the best experts and then evenly from all layers.
    std::span<const Swap> fill();
    /// The swaps that gain most, if any do.
    std::span<const Swap> choose(int most);
    /// The same among some experts of one layer. Later layers lose nothing, since their uses are not yet counted.
    std::span<const Swap> choose_among(int layer, std::span<const int> experts);
    /// Empties the slots that reach past `offset`, and keeps them so. The swaps bring nothing in.
    std::span<const Swap> close_from(size_t offset);

    void reopen();
    void arrived(int slot) { experts_[slots_[slot].expert].held = true; }

private:
    static constexpr int none = -1;

    struct Expert {
        int size_class = none;
        bool has_slot = false;
        bool held = false;
    };

    struct Slot {
        int size_class;
        size_t offset;
        size_t end;
        int expert = none;
        bool closed = false;
    };

    /// Layers vary fastest, so that ties fall evenly among them.
    int index_of(ExpertId id) const { return id.expert * layers_ + id.layer; }
    ExpertId id_of(int index) const { return index == none ? ExpertId() : ExpertId{index % layers_, index / layers_}; }

    void list_candidates(float least_score);
    void propose(int size_class, int most, int last_layer);
    std::span<const Swap> match(int most, int last_layer);
    void vacate(Slot& slot);

    int layers_;
    int size_classes_ = 0;
    std::vector<Expert> experts_;
    std::vector<float> scores_;
    std::vector<Slot> slots_;
    float use_weight_ = 1;

    std::vector<int> candidates_;
    std::vector<int> incoming_;
    std::vector<int> victims_;
    std::vector<Swap> swaps_;
};

}  // namespace moe
