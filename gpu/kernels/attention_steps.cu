// The steps on either side of a decode step's attention: from projections to the cache, and from splits to the heads.
#include <cfloat>

#include "core/formats/formats.h"
#include "gpu/kernels/rounding.cuh"

namespace moe::gpu {
namespace {

/// Turns the thread's value with its partner in the head, which is in shared memory.
MOE_DEVICE float rotated(const float* head, int column, const Rotation& rotation, float angle) {
    const bool is_first = rotation.adjacent ? column % 2 == 0 : column < rotation.pairs;
    const int distance = rotation.adjacent ? 1 : rotation.pairs;
    float sine = 0;
    float cosine = 0;
    sincosf(angle, &sine, &cosine);
    const float own = head[column] * rotation.amplitude;
    const float partner = head[is_first ? column + distance : column - distance] * rotation.amplitude;
    return own * cosine + (is_first ? -partner : partner) * sine;
}

/// blockIdx.x is the token, and y a head of the queries, then of the keys, then of the values. A thread has one value.
__global__ void __launch_bounds__(max_head_width) prepare_heads_kernel(AttentionBlock block, const TokenSlot* slots) {
    __shared__ float normalised[max_head_width];
    __shared__ float finished[max_head_width];
    const KvCache& cache = block.attention.cache;
    const Rotation& rotation = block.rotation;
    const int width = cache.head_width;
    const int query_heads = block.attention.queries.width / width;
    const int later_head = static_cast<int>(blockIdx.y) - query_heads;
    const bool is_query = later_head < 0;
    const bool is_value = later_head >= cache.heads;
    const int head = is_query ? static_cast<int>(blockIdx.y) : later_head % cache.heads;
    const bool is_inside = static_cast<int>(threadIdx.x) < width;
    const int column = is_inside ? threadIdx.x : 0;
    const bool turns = !is_value && column < 2 * rotation.pairs;

    const Rows rows = is_query ? block.queries() : is_value ? block.values : block.keys();
    const float* bias = is_query ? block.query_bias : is_value ? block.value_bias : block.key_bias;
    const Norm norm = is_query ? block.query_norm : is_value ? block.value_norm : block.key_norm;
    float& stored = rows[grid_row()][head * width + column];
    const TokenSlot slot = slots[grid_row()];
    const float weight = norm.weights == nullptr ? 1 : norm.weights[column];
    const float frequency = turns ? rotation.frequencies[rotation.adjacent ? column / 2 : column % rotation.pairs] : 0;
    float value = stored + (bias == nullptr ? 0 : bias[head * width + column]);

    const float squares = reduce_block(is_inside ? value * value : 0, Sum{});
    value = norm.weights == nullptr ? value : value * norm_factor(squares, norm) * weight;
    normalised[threadIdx.x] = value;
    __syncthreads();
    value = turns ? rotated(normalised, column, rotation, static_cast<float>(slot.position) * frequency) : value;
    finished[threadIdx.x] = value;
    __syncthreads();
    if (is_inside && is_query) {
        stored = value;
    } else if (is_inside) {
        store_in_cache(cache, !is_value, slot, head, column, finished);
    }
}

/// The splits are dealt to so many warps, and a thread loads all of its own at once.
constexpr int merge_warps = 8;
constexpr int merge_batch = max_splits / merge_warps;

/// A softmax over some positions, and one column of its weighted sums.
struct Share {
    float peak;
    float total;
    float sum;
};

template <int Count>
MOE_DEVICE Share merged(const Share (&shares)[Count]) {
    Share all = {-FLT_MAX, 0, 0};
#pragma unroll
    for (const Share& share : shares) {
        all.peak = fmaxf(all.peak, share.peak);
    }
#pragma unroll
    for (const Share& share : shares) {
        const float weight = expf(share.peak - all.peak);
        all.total += weight * share.total;
        all.sum += weight * share.sum;
    }
    return all;
}

/// A block for each 32 columns of a token's output.
__global__ void __launch_bounds__(merge_warps* warp_lanes, 2)
    merge_splits_kernel(SplitAttention job, ConstRows gates, VectorOutput output) {
    __shared__ Share of_warp[warp_lanes][merge_warps + 1];
    const int token = grid_row();
    const int column = min(grid_column(), output.floats.width - 1);
    const int head = column / job.width();
    const int splits = job.splits_in_use(job.slots[token].position);
    const float gate =
        gates.data == nullptr ? INFINITY : gates[token][gates.width == output.floats.width ? column : head];
    const Share nothing = {-FLT_MAX, 0, 0};
    const float* sinks = job.attention.sinks;
    const Share sink = sinks == nullptr ? nothing : Share{sinks[head], 1, 0};

    Share shares[merge_batch];
#pragma unroll
    for (int index = 0; index < merge_batch; ++index) {
        const int split = index * merge_warps + threadIdx.y;
        const SplitAttention::Partial partial = job.partial(token, head, split);
        const Softmax softmax = split < splits ? *partial.softmax : Softmax{-FLT_MAX, 0};
        shares[index] = {softmax.peak, softmax.total, split < splits ? partial.sums[column % job.width()] : 0};
    }
    of_warp[threadIdx.x][threadIdx.y] = merged(shares);
    if (threadIdx.y == 0) {
        of_warp[threadIdx.x][merge_warps] = sink;
    }
    __syncthreads();
    if (threadIdx.y == 0 && grid_column() < output.floats.width) {
        const Share all = merged(of_warp[threadIdx.x]);
        store_input(output, token, column, all.sum / all.total * sigmoid(gate));
    }
}

}  // namespace

void prepare_heads(const Stream& stream, const AttentionBlock& block, const TokenSlot* slots) {
    const int width = block.attention.cache.head_width;
    const Grid grid = {dim3(block.values.count, (block.queries_and_keys.width + block.values.width) / width),
                       dim3(round_up(width, warp_lanes))};
    launch(stream, "prepare_heads_kernel", prepare_heads_kernel, grid, block, slots);
}

void merge_splits(const Stream& stream, const SplitAttention& job, ConstRows gates, const VectorOutput& output) {
    const Grid grid = {dim3(output.floats.count, divide_up(output.floats.width, warp_lanes)),
                       dim3(warp_lanes, merge_warps)};
    launch(stream, "merge_splits_kernel", merge_splits_kernel, grid, job, gates, output);
}

}  // namespace moe::gpu
