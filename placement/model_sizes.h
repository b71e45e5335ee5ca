// A model as the planner and the cost model see it: numbers only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/cache_type.h"
#include "core/cpu_node.h"

namespace moe {

/// What is allocated for at load.
struct Limits {
    int context = 0;  ///< tokens of one sequence
    int sequences = 1;
    int batch_tokens = 0;  ///< that go through the layers together
    CacheTypes cache_types = {};
    int shards = 1;        ///< GPUs that split every layer. The sizes are then those of the largest shard
    int draft_tokens = 0;  ///< the most that one draft has

    /// A drafter is small, so a larger batch would gain it little.
    Limits of_drafter() const {
        constexpr int most_batch_tokens = 512;
        return {context, sequences, std::min(batch_tokens, most_batch_tokens), cache_types, 1, draft_tokens};
    }
};

/// What one token asks of a part.
struct Work {
    double bytes = 0;
    double multiplies = 0;
    double cpu_effort = 0;  ///< the multiplies of Q4_K weights that take the CPU as long

    Work times(double factor) const { return {bytes * factor, multiplies * factor, cpu_effort * factor}; }
    Work& operator+=(const Work& more) {
        return *this = {bytes + more.bytes, multiplies + more.multiplies, cpu_effort + more.cpu_effort};
    }
};

struct ModelSizes {
    struct Layer {
        size_t dense_bytes = 0;  ///< mixer, router, shared expert and the sequences' state
        size_t state_bytes = 0;  ///< the last of those
        int experts = 0;
        int experts_used = 0;
        size_t expert_bytes = 0;  ///< of one

        Work matrices = {};
        Work recurrence = {};
        Work position = {};  ///< for each token in the KV cache
        Work expert = {};
        int query_heads = 0;
        size_t token_bytes = 0;  ///< of the activations that a token passes through
        /// Of sparse attention: for each token in the cache, but for no more than so many.
        Work picked_position = {};
        int picked_positions = 0;

        Work context(double positions) const {
            return position.times(positions) += picked_position.times(std::min<double>(positions, picked_positions));
        }
    };

    std::vector<Layer> layers;
    size_t embedding_bytes = 0;      ///< always in RAM, since a token reads one row
    size_t output_bytes_on_cpu = 0;  ///< next to nothing if the head is tied to the embedding
    size_t output_bytes_on_gpu = 0;
    size_t workspace_bytes = 0;  ///< on every device in use
    size_t cpu_backend_bytes = 0;
    size_t gpu_backend_bytes = 0;
    size_t ram_bytes_a_gpu = 0;  ///< pinned, for whatever crosses to it

    Work output = {};
    size_t activation_bytes = 0;  ///< of one token
    size_t residual_bytes = 0;    ///< likewise, if the residual is wider

    /// An MTP head or a draft model, if the plan has one. It lies with the output head, and has no expert cache.
    std::shared_ptr<const ModelSizes> drafter = {};
};

struct Plan;

struct ModelSizer {
    int trained_context = 0;
    std::function<ModelSizes(const Limits&, std::span<const CpuNode>)> sizes;
    /// Where routes were recorded: sets a plan's hit rates, and the experts that its caches start with. Every plan that
    /// is tried calls it, so it should go by a sample.
    std::function<void(Plan&)> apply_routes = {};
    /// Empty if so many GPUs can split every layer.
    std::function<std::string(int gpus)> why_not_split = [](int) { return "only the model's shape is known"; };
    /// In place of `sizes`, for a plan with the model's MTP head or draft model. Empty if it has neither.
    decltype(sizes) sizes_with_drafter = {};
};

}  // namespace moe
