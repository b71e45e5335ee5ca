// How the backend cuts its work up. It needs no CUDA, so any build can plan for a GPU, or simulate one.
#pragma once

#include <algorithm>
#include <vector>

#include "core/accelerator.h"

namespace moe::gpu {

/// Larger batches go through a matrix in several passes.
constexpr int max_pass_tokens = 2048;
/// Likewise through `run_experts`.
constexpr int max_routed_tokens = 32;

/// From so many tokens on, a decode step's products go through the tensor cores.
constexpr int min_tensor_tokens = 4;

// On the tensor cores, a thread block multiplies so many rows by so many tokens, a span of columns at a time.
constexpr int product_rows = 128;
constexpr int product_tokens = 128;
constexpr int span_columns = 128;
/// Blocks run in bands of so many tiles of tokens, so that both their weights and their tokens meet in the L2 cache.
constexpr int band_tiles = 8;

inline int spans_of(int columns) {
    return divide_up(columns, span_columns);
}

/// Only such experts can go through those products.
inline bool is_quantised(const ExpertLayout& layout) {
    return info_of(layout.gate_type).quantised && info_of(layout.up_type).quantised &&
           info_of(layout.down_type).quantised;
}

/// The visits to experts that share four launches on the tensor cores. Each needs a row of scratch for its result. It
/// is a little more than an eighth of a layer has, with eight experts to a token.
inline int wave_visits(const Workload& workload) {
    return std::min(workload.tokens * workload.experts_used, std::max(workload.tokens + workload.tokens / 16, 4096));
}

constexpr int max_wave_tiles = 2 * max_experts;

/// Cuts the experts' visitors into tiles of tokens, and calls `run` whenever `wave` has as many as may share launches.
template <class Run>
void for_each_wave(std::span<const VisitedExpert> experts, int max_visits, std::vector<VisitedExpert>& wave,
                   const Run& run) {
    wave.clear();
    int visits = 0;
    for (auto [weights, left] : experts) {
        while (!left.empty()) {
            const int count = std::min(static_cast<int>(left.size()), product_tokens);
            if (!wave.empty() && (visits + count > max_visits || wave.size() == max_wave_tiles)) {
                run();
                wave.clear();
                visits = 0;
            }
            wave.push_back({weights, left.first(count)});
            visits += count;
            left = left.subspan(count);
        }
    }
    if (!wave.empty()) {
        run();
    }
}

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

// Fused attention for prompts shares a long context among thread blocks too, if its queries alone leave some idle.

constexpr int prompt_block_queries = 64;
constexpr int prompt_blocks_per_processor = 2;
constexpr int least_prompt_split_positions = 256;
constexpr int max_prompt_partials = 16384;

// Attention to rows, and the search of an index.

constexpr int row_block_queries = 16;
constexpr int row_tile_rows = 32;
constexpr int row_blocks_per_processor = 2;

/// The rows that one thread block scores. Many tokens fill the GPU with fewer blocks, each of which sets up its
/// queries.
inline int scored_stretch(int tokens) {
    return tokens > max_decode_tokens ? 2048 : 256;
}

// Attention through cuBLAS holds the scores of some tokens at some positions at a time.

constexpr int max_scored_positions = 1024;

inline int scored_tokens(int query_heads) {
    constexpr int max_queries = 8192;
    return std::max(max_queries / std::max(query_heads, 1), 1);
}

}  // namespace moe::gpu
