// How the backend cuts its work up. It needs no CUDA, so any build can plan for a GPU, or simulate one.
#pragma once

#include <algorithm>

#include "core/accelerator.h"

namespace moe::gpu {

/// Larger batches go through a matrix in several passes.
constexpr int max_pass_tokens = 2048;
/// Likewise through `run_experts`.
constexpr int max_routed_tokens = 32;

constexpr int max_group_experts = 8;

/// Experts that cuBLAS multiplies in one call. Each is padded to the visitors of the first.
inline int group_size(std::span<const VisitedExpert> experts) {
    constexpr size_t few_visitors = 32;  // below which a product takes no less time
    const size_t most = experts[0].visitors.size();
    const size_t fewest = most <= few_visitors ? (most + 1) / 2 : most - most / 4;
    const size_t room = std::min({experts.size(), size_t{max_group_experts}, max_pass_tokens / most});
    size_t size = 1;
    while (size < room && experts[size].visitors.size() >= fewest) {
        ++size;
    }
    return static_cast<int>(size);
}

/// Of a router's weights, for each thread block.
constexpr int router_block_columns = 256;

/// Whole panels, and one more for the gate of a shared expert.
inline int router_rows(int experts) {
    return round_up(experts, tile_rows) + tile_rows;
}

// Attention for decoding shares a long context among thread blocks. Each of its two kernels has its own tiles,
// and its own number of blocks or warps that fit on a multiprocessor.

constexpr int plain_tile_positions = 256;
constexpr int plain_block_queries = 8;
constexpr int plain_blocks_per_processor = 4;

constexpr int tensor_tile_positions = 64;
constexpr int tensor_block_queries = 16;
constexpr int tensor_warps_per_processor = 8;

constexpr int max_splits = 128;
/// Of all query heads together. It bounds the scratch memory.
constexpr int max_partials = 4096;

inline int useful_splits(int positions, int tile_positions) {
    return std::min(divide_up(positions, tile_positions), max_splits);
}

/// What one split gives for one query: a peak, a total, and a head of weighted sums.
MOE_HOST_DEVICE int partial_floats(int width) {
    return 2 + round_up(width, 2);
}

// Attention for prompts holds the scores of some tokens at some positions at a time.

constexpr int max_scored_positions = 1024;

inline int scored_tokens(int query_heads) {
    constexpr int max_queries = 8192;
    return std::max(max_queries / std::max(query_heads, 1), 1);
}

}  // namespace moe::gpu
