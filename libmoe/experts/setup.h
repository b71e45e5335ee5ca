// What the expert engine is told, what it tells, and what its parts share.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "core/expert_sharing.h"
#include "core/timeline.h"
#include "libmoe/experts/store.h"

namespace moe {

struct ExpertLayer {
    ExpertLayout layout;
    int experts = 0;                     ///< none for a layer that is dense
    Backend* caller = nullptr;           ///< holds the layer's inputs, and reads its results
    std::vector<int> resident = {};      ///< those that lie in a GPU's memory rather than in RAM, ascending
    std::vector<int> first_cached = {};  ///< those that the cache should start with
    ExpertCosts costs = {};              ///< without them, nothing is streamed
    /// All the weights, if they are in RAM already. The resident experts are then copies.
    std::shared_ptr<HostExperts> weights = {};
    /// The other GPUs that run the layer along with the caller. Each has its own share of the experts.
    std::vector<Backend*> partners = {};

    int shards() const { return 1 + static_cast<int>(partners.size()); }
    Backend* backend_of(int shard) const { return shard == 0 ? caller : partners[shard - 1]; }
    Backend* owner_of(int expert) const { return backend_of(shard_of_expert(expert, shards())); }
    bool runs_on(const Backend* backend) const {
        return backend == caller || std::ranges::count(partners, backend) > 0;
    }
};

struct EngineOptions {
    using CpuExperts = std::function<void(const cpu::SlicedExperts&, ConstRows, RowsOf<const Route>, Rows)>;

    /// For each GPU that is to take copies of experts.
    std::vector<std::pair<Backend*, ExpertPool>> pools = {};
    /// Without pinning, uploads go through a ring of buffers.
    bool pins_experts = true;
    size_t pin_limit_bytes = SIZE_MAX;
    /// How long a recorded step may make no progress before it fails.
    double timeout_seconds = 10;
    /// Sees each layer's routes. Layers that are wholly in VRAM then visit the host too.
    std::function<void(int layer, RowsOf<const Route>)> watch_routes = {};
    /// Runs in place of the CPU's kernels, for a simulation.
    CpuExperts cpu_experts = {};
    /// Whether the CPU reads the experts that the GPU guesses at, while it waits for the next layer.
    enum class Lookahead { never, where_it_pays, always } lookahead = Lookahead::where_it_pays;
    /// Is told of them in place of the CPU's threads, for a simulation.
    std::function<void(std::span<const int> experts)> read_ahead = {};
};

struct BatchSize {
    int tokens = 0;
    int last_layer_tokens = tokens;  ///< fewer where only the logits need them
    bool is_trial = false;           ///< teaches the cache nothing, and is not counted or watched
    int first_layer = 0;
    int batches_at_once = 1;  ///< on as many GPUs, which share the CPU
};

/// Of the experts in RAM whose layers run on a GPU.
struct ExpertCounts {
    struct OfLayer {
        int64_t decode_visits = 0;
        int64_t decode_hits = 0;
    };

    int64_t decode_visits = 0;
    int64_t decode_hits = 0;
    int64_t cache_uploads = 0;
    int64_t evictions = 0;
    int64_t streamed = 0;                     ///< uploads for prompts
    int64_t guessed_visits = 0;               ///< of layers for which there was a guess
    int64_t right_guesses = 0;                ///< of those, the visits whose expert it named
    double queueing_seconds = 0;              ///< that the host took to queue those
    double launch_seconds = 0;                ///< that the driver took to launch the graphs of decode steps
    std::array<OfLayer, 128> of_layers = {};  ///< Later layers count only in the totals.

    /// Nothing if there were no visits.
    std::optional<double> hit_rate_since(const ExpertCounts& earlier) const {
        const auto visits = static_cast<double>(decode_visits - earlier.decode_visits);
        return visits > 0 ? std::optional(static_cast<double>(decode_hits - earlier.decode_hits) / visits)
                          : std::nullopt;
    }
    std::optional<double> guess_rate_since(const ExpertCounts& earlier) const {
        const auto visits = static_cast<double>(guessed_visits - earlier.guessed_visits);
        return visits > 0 ? std::optional(static_cast<double>(right_guesses - earlier.right_guesses) / visits)
                          : std::nullopt;
    }
};

/// One call to a layer's experts.
struct ExpertCall {
    int layer = 0;
    ConstRows input;
    RowsOf<const Route> routes;
    Rows output;
    BatchPart part = {};
};

/// A layer's weights.
struct StoredLayer {
    ExpertLayer setup;
    std::shared_ptr<HostExperts> in_ram = {};
    std::map<const Backend*, DeviceExperts> resident = {};
};

/// What the parts that serve one GPU share. All of it outlives them.
struct GpuContext {
    Accelerator& gpu;
    std::span<const StoredLayer> layers;
    Timeline& timeline;
    ExpertCounts& counts;

    int layer_count() const { return static_cast<int>(layers.size()); }
    /// Whether a layer runs on this GPU, and has experts in RAM.
    bool shares(int layer) const { return layers[layer].setup.runs_on(&gpu) && layers[layer].in_ram; }
    /// Whether this GPU may hold an expert of one of its layers.
    bool owns(int layer, int expert) const { return layers[layer].setup.owner_of(expert) == &gpu; }
    /// Of one expert, in VRAM.
    size_t expert_bytes(int layer) const { return DeviceExperts::expert_bytes(layers[layer].setup.layout); }

    /// Zero if no layer is shared.
    size_t largest_expert_bytes() const {
        size_t largest = 0;
        for (int layer = 0; layer < layer_count(); ++layer) {
            largest = std::max(largest, shares(layer) ? expert_bytes(layer) : 0);
        }
        return largest;
    }
};

}  // namespace moe
