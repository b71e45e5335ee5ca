// The rules by which experts are picked and weighed.
#pragma once

#include "gpu/kernels/common.cuh"

namespace moe::gpu {

static_assert(max_experts_used <= warp_lanes, "each lane keeps one pick");

struct Candidate {
    float rank;
    int expert;

    /// A total order, provided that no rank is NaN.
    MOE_DEVICE bool precedes(const Candidate& other) const {
        return rank > other.rank || (rank == other.rank && expert < other.expert);
    }
};

/// Never NaN.
MOE_DEVICE float rank_of(const Routing& routing, float logit, int expert) {
    const float rank =
        routing.selection_bias == nullptr ? logit : routing.score(logit) + routing.selection_bias[expert];
    return isnan(rank) ? -INFINITY : rank;
}

/// The whole block calls this, once each thread has written the ranks of its experts. They can then all be read.
MOE_DEVICE void keep_best_groups(const Routing& routing, float* ranks, int experts) {
    __shared__ float worths[max_expert_groups];
    __syncthreads();
    if (routing.groups_used == routing.groups) {
        return;
    }
    if (const int group = threadIdx.x; group < routing.groups) {
        worths[group] = routing.worth_of_group(ranks, experts, group);
    }
    __syncthreads();
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
        ranks[expert] = routing.uses_group(worths, expert / (experts / routing.groups)) ? ranks[expert] : -INFINITY;
    }
    __syncthreads();
}

/// The whole warp calls this, and each lane that has a pick gets its route.
MOE_DEVICE Route weigh_picks(const Routing& routing, int expert, float logit, float best_logit, bool has_pick) {
    const float weight = routing.kind == Routing::Kind::softmax ? expf(logit - best_logit) : routing.score(logit);
    const float total = reduce_lanes<warp_lanes>(has_pick ? weight : 0, Sum{});
    const float own_scale = routing.expert_scales == nullptr ? 1 : routing.expert_scales[expert];
    return {expert, weight / (routing.normalised ? fmaxf(total, Routing::least_total) : 1) * routing.scale * own_scale};
}

}  // namespace moe::gpu
