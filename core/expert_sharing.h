// How a GPU and the CPU share the experts that lie in RAM. The planner fills these in, and the engine follows them.
#pragma once

#include <cstddef>
#include <span>

namespace moe {

/// The VRAM of one GPU that takes copies of experts. The cache has its start and the staging buffers its end. Where
/// they overlap, the cache gives way during a long prompt.
struct ExpertPool {
    size_t size_bytes = 0;
    size_t cache_bytes = 0;
    size_t staging_bytes = 0;
    double uploads_a_token = 0;  ///< the cache's budget; with none, it keeps the experts that it starts with
};

/// The VRAM that every GPU with a context gives up to map pinned memory: 8 bytes for each page of 4 KiB. Estimated.
constexpr size_t page_table_bytes(size_t pinned_bytes) {
    return pinned_bytes / 512;
}

/// Of the GPUs that split a layer, the one that may hold an expert.
constexpr int shard_of_expert(int expert, int shards) {
    return expert % shards;
}

/// Which of several calls to one layer's experts this is, within one batch.
struct BatchPart {
    int shard = 0;  ///< of the GPUs that run the layer. All have the same routes, and the first calls first.
    /// A recorded step may have two groups of tokens that take turns: the CPU has the experts of one while the GPU has
    /// the mixer of the other.
    enum class Group { only, first, second } group = Group::only;
    int first_token = 0;  ///< of that group
};

/// Seconds for one expert of a layer, or for one token.
struct ExpertCosts {
    double cpu_read = 0;
    double cpu_visit = 0;
    double gpu_unpack = 0;
    double gpu_visit = 0;
    double upload = 0;
    double token_crossing = 0;  ///< to the CPU and back
    double token_lead = 0;      ///< the rest of the layer, during which the link is free
    int near_node = -1;         ///< the GPU's, as an index into the plan's nodes; negative if it is not known
    double far_factor = 1;      ///< by which a slice from another node takes longer to upload

    /// For one of several GPUs that work at once, and so share the CPU.
    ExpertCosts shared_by(int gpus) const {
        ExpertCosts shared = *this;
        shared.cpu_read *= gpus;
        shared.cpu_visit *= gpus;
        return shared;
    }

    double on_cpu(double visits) const;
    double on_gpu(double visits) const { return gpu_unpack + visits * gpu_visit; }

    /// Whether a batch that gives each expert this many visits keeps the CPU so long that uploads would help.
    bool repays_streaming(double visits) const;
    /// The experts that the link carries before a layer's routes are known.
    int uploads_ahead(int tokens) const;
};

/// The experts of one layer and batch that the GPU does not have yet.
struct SplitProblem {
    std::span<const float> visits;  ///< of each, most first
    int tokens = 0;
    double gpu_seconds = 0;       ///< that the GPU needs for the others
    bool cpu_feeds_link = false;  ///< uploads pass through the CPU, which meanwhile computes nothing
};

struct Split {
    int streamed = 0;  ///< the first so many go to the GPU, and the CPU takes the rest
    double cpu_seconds = 0;
    double seconds = 0;  ///< until all are done
};

Split best_split(const ExpertCosts& costs, const SplitProblem& problem);

}  // namespace moe
