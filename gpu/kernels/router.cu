// A decode step's router in one launch: the product with F32 weights, the choice of experts, and the host's mailbox.
//
// A router has few rows, so its columns are shared among blocks as well. The last block to finish adds up their parts.
// A second set of blocks does the same for the guess at the next layer's experts.
#include "gpu/kernels/routing.cuh"

namespace moe::gpu {
namespace {

constexpr int block_threads = router_block_columns;
constexpr int block_warps = block_threads / warp_lanes;
/// A thread loads four rows of a column at once, so four threads take a tile.
constexpr int tile_threads = tile_rows / 4;
constexpr int batch = router_block_columns * tile_threads / block_threads;

/// Of this block's columns, for the 16 rows of a panel. Thread n gets that of row n.
MOE_DEVICE float panel_product(const std::byte* panel, const float* input, int columns, const Guess& guess) {
    __shared__ float of_warp[block_warps][tile_rows];
    const int quad = threadIdx.x % tile_threads;
    float4 weights[batch];
    float values[batch];
#pragma unroll
    for (int index = 0; index < batch; ++index) {
        const int column = blockIdx.x * router_block_columns + (index * block_threads + threadIdx.x) / tile_threads;
        weights[index] = reinterpret_cast<const float4*>(panel)[min(column, columns - 1) * tile_threads + quad];
        values[index] = column < columns ? input[column] : 0;
        if (guess.weights != nullptr && guess.own_norm != nullptr) {
            const float own = guess.own_norm[min(column, columns - 1)];
            values[index] *= own != 0 ? guess.next_norm[min(column, columns - 1)] / own : 0;
        }
    }
    float sums[4] = {};
#pragma unroll
    for (int index = 0; index < batch; ++index) {
        sums[0] += weights[index].x * values[index];
        sums[1] += weights[index].y * values[index];
        sums[2] += weights[index].z * values[index];
        sums[3] += weights[index].w * values[index];
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
        const float sum = reduce_lanes<warp_lanes, tile_threads>(sums[row], Sum{});
        if (threadIdx.x % warp_lanes < tile_threads) {
            of_warp[threadIdx.x / warp_lanes][4 * quad + row] = sum;
        }
    }
    __syncthreads();
    float total = 0;
#pragma unroll
    for (const auto& sums_of_warp : of_warp) {
        total += sums_of_warp[threadIdx.x % tile_rows];
    }
    return total;
}

/// `parts` has a row for each block along x.
MOE_DEVICE float add_parts(ConstRows parts, int column) {
    constexpr int together = 16;
    float total = 0;
    for (int first = 0; first < parts.count; first += together) {
        float values[together];
#pragma unroll
        for (int index = 0; index < together; ++index) {
            values[index] = load_from_other_block(parts[min(first + index, parts.count - 1)] + column);
        }
#pragma unroll
        for (int index = 0; index < together; ++index) {
            total += first + index < parts.count ? values[index] : 0;
        }
    }
    return total;
}

/// Each expert finds its place by counting those that precede it, so no pick waits for the one before.
MOE_DEVICE void pick_experts(const Router& router, ConstRows parts, int token) {
    __shared__ float logits[max_experts];
    __shared__ alignas(16) float ranks[max_experts];
    __shared__ int picks[max_experts_used];
    const int experts = router.logits.weights.rows;
    for (int expert = threadIdx.x; expert < experts; expert += block_threads) {
        const float bias = router.bias == nullptr ? 0 : router.bias[expert];
        const float logit = add_parts(parts, expert) + bias;
        logits[expert] = logit;
        ranks[expert] = rank_of(router.routing, logit, expert);
    }
    keep_best_groups(router.routing, ranks, experts);
    for (int expert = threadIdx.x; expert < experts; expert += block_threads) {
        const Candidate own = {ranks[expert], expert};
        int place = 0;
#pragma unroll 16
        for (int rival = 0; rival < experts; ++rival) {
            place += Candidate{ranks[rival], rival}.precedes(own) ? 1 : 0;
        }
        if (place < router.routes.width) {
            picks[place] = router.routing.given.data == nullptr ? expert : router.routing.given[token][place];
        }
    }
    __syncthreads();
    if (const int lane = threadIdx.x; lane < warp_lanes) {
        const int used = router.routes.width;
        const int expert = picks[min(lane, used - 1)];
        const Route route = weigh_picks(router.routing, expert, logits[expert], logits[picks[0]], lane < used);
        if (lane < used && router.routes.data != nullptr) {
            router.routes[token][lane] = route;
        }
        if (lane < used && router.mailbox.routes != nullptr) {
            router.mailbox.routes[token * used + lane] = route;
        }
    }
}

/// The router that the blocks of a guess run. It writes nothing but the guesses.
MOE_DEVICE Router guessing(Router router) {
    router.logits.weights.tiles = router.guess.weights;
    router.bias = router.guess.bias;
    router.routing.selection_bias = router.guess.selection_bias;
    router.routing.given.data = nullptr;
    router.routes.data = nullptr;
    router.dense_gate.weights.rows = 0;
    router.mailbox = {nullptr, router.mailbox.guesses};
    return router;
}

/// The whole block calls this, and one thread asks the host.
MOE_DEVICE bool wants_guesses(const Mailbox& mailbox) {
    __shared__ uint32_t wanted;
    if (threadIdx.x == 0) {
        wanted = __ldcv(mailbox.wants_guesses);
    }
    __syncthreads();
    return wanted != 0;
}

/// blockIdx.x picks the columns, y the panel and z the token, and then the token again for its guess. A dense gate is
/// one more panel.
__global__ void __launch_bounds__(block_threads)
    router_kernel(Router router, ConstRows input, Rows all_parts, uint32_t* tickets) {
    const bool is_guess = static_cast<int>(blockIdx.z) >= input.count;
    if (is_guess && !wants_guesses(router.mailbox)) {
        return;
    }
    if (is_guess) {
        router = guessing(router);
    } else {
        router.guess.weights = nullptr;
    }
    const int token = blockIdx.z - (is_guess ? input.count : 0);
    const int gate_row = round_up(router.logits.weights.rows, tile_rows);
    const int first_row = blockIdx.y * tile_rows;
    const Rows parts = all_parts.rows(blockIdx.z * gridDim.x, gridDim.x);
    const std::byte* panel = first_row == gate_row
                                 ? router.dense_gate.weights.tiles
                                 : router.logits.weights.tiles + sizeof(float) * first_row * input.width;
    const int column = blockIdx.x * router_block_columns + threadIdx.x;
    if (blockIdx.y == 0 && router.mailbox.input != nullptr && column < input.width) {
        router.mailbox.input[token * input.width + column] =
            (router.expert_input.data == nullptr ? input : router.expert_input)[token][column];
    }
    const float part = panel_product(panel, input[token], input.width, router.guess);
    if (threadIdx.x < tile_rows) {
        parts[blockIdx.x][first_row + threadIdx.x] = part;
    }
    if (is_last_to_arrive(tickets + blockIdx.z, gridDim.x * gridDim.y)) {
        pick_experts(router, parts, token);
        if (threadIdx.x == block_threads - 1 && router.dense_gate.weights.rows > 0) {
            *router.dense_gate.output[token] = add_parts(parts, gate_row);
        }
    }
}

}  // namespace

void run_router(const Stream& stream, const Router& router, ConstRows input, Rows parts, uint32_t* tickets) {
    const int panels = divide_up(router.logits.weights.rows, tile_rows) + router.dense_gate.weights.rows;
    const int passes = router_passes(router, input.count);
    const Grid grid = {dim3(parts.count / passes, panels, passes), dim3(block_threads)};
    launch(stream, "router_kernel", router_kernel, grid, router, input, parts, tickets);
}

}  // namespace moe::gpu
