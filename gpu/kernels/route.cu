// Picks each token's experts.
#include "gpu/kernels/routing.cuh"

namespace moe::gpu {
namespace {

/// The best candidate that comes after `previous`. The warp searches together, and every lane gets the answer.
MOE_DEVICE Candidate next_after(const Candidate& previous, const float* ranks, int experts) {
    Candidate best = {-INFINITY, max_experts};
    for (int expert = threadIdx.x; expert < experts; expert += warp_lanes) {
        const Candidate candidate = {ranks[expert], expert};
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
    __shared__ float ranks[max_experts];
    for (int expert = lane; expert < logits.width; expert += warp_lanes) {
        ranks[expert] = rank_of(routing, row[expert], expert);
    }
    keep_best_groups(routing, ranks, logits.width);
    Candidate pick = {INFINITY, -1};
    int best = 0;
    int own = 0;
    for (int number = 0; number < routes.width; ++number) {
        pick = routing.given.data == nullptr ? next_after(pick, ranks, logits.width)
                                             : Candidate{0, routing.given[grid_row()][number]};
        best = number == 0 ? pick.expert : best;
        own = number == lane ? pick.expert : own;
    }
    const Route route = weigh_picks(routing, own, row[own], row[best], lane < routes.width);
    if (lane < routes.width) {
        routes[grid_row()][lane] = route;
    }
}

}  // namespace

void route(const Stream& stream, ConstRows logits, const Routing& routing, RowsOf<Route> routes) {
    launch(stream, "route_kernel", route_kernel, {dim3(logits.count), dim3(warp_lanes)}, logits, routing, routes);
}

}  // namespace moe::gpu
