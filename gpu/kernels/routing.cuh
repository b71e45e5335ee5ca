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
    const float rank = routing.selection_bias == nullptr ? logit : sigmoid(logit) + routing.selection_bias[expert];
    return isnan(rank) ? -INFINITY : rank;
}

/// The whole warp calls this, and each lane that has a pick gets its route.
MOE_DEVICE Route weigh_picks(const Routing& routing, int expert, float logit, float best_logit, bool has_pick) {
    const float weight = routing.kind == Routing::Kind::softmax ? expf(logit - best_logit) : sigmoid(logit);
    const float total = reduce_lanes<warp_lanes>(has_pick ? weight : 0, Sum{});
    return {expert, weight / (routing.normalised ? fmaxf(total, Routing::least_total) : 1) * routing.scale};
}

}  // namespace moe::gpu
