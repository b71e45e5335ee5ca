// Picks each token's experts.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

static_assert(max_experts_used <= warp_lanes, "each lane keeps one pick");

struct Candidate {
    float rank;
    int expert;

    /// A total order, provided that no rank is NaN.
    MOE_DEVICE bool precedes(const Candidate& other) const {
        return rank > other.rank || (rank == other.rank && expert < other.expert);
    }
};

/// The best candidate that comes after `previous`. The warp searches together, and every lane gets the answer.
MOE_DEVICE Candidate next_after(const Candidate& previous, const float* logits, const float* preferences, int experts) {
    Candidate best = {-INFINITY, max_experts};
    for (int expert = threadIdx.x; expert < experts; expert += warp_lanes) {
        const float rank = preferences == nullptr ? logits[expert] : sigmoid(logits[expert]) + preferences[expert];
        const Candidate candidate = {isnan(rank) ? -INFINITY : rank, expert};
        if (previous.precedes(candidate) && candidate.precedes(best)) {
            best = candidate;
        }
    }
#pragma unroll
    for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
        const Candidate rival = {from_partner(best.rank, distance), from_partner(best.expert, distance)};
        if (rival.precedes(best)) {
            best = rival;
        }
    }
    return best;
}

/// A warp for each token. Lane n keeps pick number n.
__global__ void route_kernel(ConstRows logits, Routing routing, RowsOf<Route> routes) {
    const int lane = threadIdx.x;
    const float* row = logits[grid_row()];
    Candidate pick = {INFINITY, -1};
    Route own = {};
    float peak = 0;
    float total = 0;
    for (int number = 0; number < routes.width; ++number) {
        pick = next_after(pick, row, routing.preferences, logits.width);
        peak = number == 0 ? pick.rank : peak;
        const float weight =
            routing.kind == Routing::Kind::softmax ? expf(pick.rank - peak) : sigmoid(row[pick.expert]);
        total += weight;
        if (number == lane) {
            own = {pick.expert, weight};
        }
    }
    if (lane < routes.width) {
        const float divisor = routing.normalised ? fmaxf(total, Routing::least_total) : 1;
        routes[grid_row()][lane] = {own.expert, own.weight / divisor * routing.scale};
    }
}

}  // namespace

void route(const Stream& stream, ConstRows logits, const Routing& routing, RowsOf<Route> routes) {
    launch(stream, "route_kernel", route_kernel, {dim3(logits.count), dim3(warp_lanes)}, logits, routing, routes);
}

}  // namespace moe::gpu
