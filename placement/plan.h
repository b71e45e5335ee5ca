// Where each part of a model goes.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "core/backend.h"
#include "core/expert_sharing.h"
#include "placement/model_sizes.h"

namespace moe {

/// A place is this, or an index into `Plan::gpus`, which follows `Machine::gpus`.
constexpr int on_cpu = -1;

struct LayerPlace {
    int dense = on_cpu;
    std::vector<int> gpu_experts = {};   ///< ascending; they lie with the dense part, and the others in RAM
    std::vector<int> first_cached = {};  ///< ascending; those in RAM that its GPU's cache starts with, at least

    bool operator==(const LayerPlace&) const = default;
};

/// The bytes that a plan puts in one memory.
struct Contents {
    size_t dense = 0;  ///< weights that every token reads
    size_t state = 0;
    size_t work = 0;
    size_t experts = 0;
    size_t cache = 0;  ///< copies of experts in RAM, with the staging buffers

    size_t total() const { return dense + state + work + experts + cache; }
    Contents operator+(const Contents& more) const {
        return {dense + more.dense, state + more.state, work + more.work, experts + more.experts, cache + more.cache};
    }
};

/// How GPUs that have layers of their own work on the batches of a prompt at once.
struct Overlap {
    int gpus = 1;                ///< 1 where they take turns
    double overhead_tokens = 1;  ///< a batch takes as long as so many more tokens would

    /// Of each batch of a prompt. More batches keep the GPUs busier, and pay the overhead more often.
    int batch_tokens(int prompt_tokens, int max_tokens) const;
    /// Those under way while batch number n is in stage number `turn` - n. Fewer are at the start and the end.
    int batches_at(int turn, int batches) const {
        return std::max(1, std::min({gpus, batches, turn + 1, batches + gpus - 1 - turn}));
    }
    /// A prompt is best given to the decoder in parts of this size.
    int call_tokens(int max_tokens) const { return max_tokens * std::max(1, 4 * (gpus - 1)); }
};

/// Whether the sequences of a decode step go in two groups that take turns on the CPU and the GPU. That hides the GPU's
/// time behind the CPU's, but reads the dense weights twice, so it pays only while the CPU has enough to do.
struct Alternation {
    struct HitRates {
        double least = 1;
        double most = 0;
    };

    /// Those of the expert cache between which it pays, for each number of sequences.
    std::array<HitRates, max_decode_tokens + 1> of_sequences = {};

    bool may_pay(int sequences) const { return of_sequences[sequences].least <= of_sequences[sequences].most; }
    bool pays(int sequences, double hit_rate) const {
        return of_sequences[sequences].least <= hit_rate && hit_rate <= of_sequences[sequences].most;
    }
};

/// What speculative decoding starts from. Costs are predicted, in plain steps of one sequence.
struct Drafting {
    bool looks_up = false;
    bool has_experts_on_gpu = false;  ///< those of the drafter
    /// Of a step with so many tokens, all of which get logits.
    std::array<double, max_decode_tokens + 1> step_costs = {};
    double pass_cost = 0;  ///< of one token from the drafter
};

struct Plan {
    struct Memory {
        size_t budget_bytes = 0;
        Contents contents;
        ExpertPool pool = {};
        size_t page_table_bytes = 0;          ///< of a GPU, for the pinned experts; they count as work
        std::optional<double> hit_rate = {};  ///< of a GPU's cache, over recorded routes

        bool in_use() const { return contents.total() > 0; }
    };

    /// Why the CPU runs everything on a machine with GPUs.
    enum class NoGpu { wished, full, slower };

    Limits limits;
    ModelSizes sizes;
    std::vector<LayerPlace> layers;
    int output = on_cpu;
    /// The GPUs that split every layer and the output head, or none. Those parts then have the first as their place.
    std::vector<int> shards;
    Overlap overlap;
    Alternation alternation;
    Drafting drafting;
    std::vector<CpuNode> nodes;
    std::vector<ExpertCosts> expert_costs;  ///< for each layer; without them nothing is streamed

    std::vector<Memory> gpus;
    Memory ram;
    std::vector<Memory> node_memory;  ///< the RAM again, for each of `nodes`
    bool ram_is_tight = false;        ///< too tight to keep the file cached as well
    size_t pin_limit_bytes = SIZE_MAX;
    bool is_reproducible = false;
    NoGpu why_no_gpu = NoGpu::wished;
    std::vector<std::string> notes;     ///< where the plan departs from the user's options, or from the usual
    std::vector<std::string> warnings;  ///< of options that have no effect

    /// Over the budgets, of RAM and VRAM together.
    size_t excess_bytes() const;
    size_t vram_bytes() const;
    int threads() const;

    /// The places that run a part along with the one that it has, which comes first.
    std::vector<int> places_with(int place) const { return shards.empty() ? std::vector{place} : shards; }
    /// Zero for any place but a later shard's.
    int shard_on(int place) const;
    bool runs_on(size_t layer, int place) const { return layers[layer].dense == place || shard_on(place) > 0; }
    bool has_output_on(int place) const { return output == place || shard_on(place) > 0; }
    /// The GPU that may hold an expert, if its layer is on one.
    int owner_of(size_t layer, int expert) const;

    int layers_on(int place) const;
    int experts_on(int place) const;
    int experts_of(size_t layer, int place) const;

    /// The experts in RAM that a GPU may take copies of.
    int cacheable_experts(size_t layer, int place) const;
    /// Of the experts in RAM whose layers run on a GPU: their bytes, and the share of them that its cache has room for.
    size_t cacheable_bytes(int place) const;
    double cached_share(int place) const;

    /// All that a place holds but routed experts and its backend's own memory.
    size_t arena_bytes(int place) const;
    /// With the drafter. Nothing for a GPU that holds no part.
    Contents contents_of(int place) const;
    /// The plan of `sizes.drafter`.
    Plan of_drafter() const;
};

}  // namespace moe
