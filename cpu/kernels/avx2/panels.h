// Walks a quantised matrix tile by tile, in memory order, and prefetches a little ahead.
#pragma once

#include <algorithm>

#include "cpu/kernels/avx2/lanes.h"

namespace moe::cpu::avx2 {

/// How far ahead to prefetch. One tile of Q4_K is too little to cover RAM's latency, and three gain nothing on two.
constexpr int least_lead_bytes = 3300;

constexpr int register_tokens = 4;

/// One token's sums for a panel.
struct PanelSums {
    __m256 halves[tile_halves];
};

/// The tiles that a kernel takes in one step: those of 256 columns, or fewer at the end of a panel.
struct Step {
    const std::byte* tiles;
    int first_block;
    int blocks;
    const std::byte* ahead;  ///< where the tiles of a later step are
};

template <class Format, void (*AccumulateStep)(const Product&, const Step&, PanelSums*)>
void multiply_panels(const Product& product) {
    constexpr int step_blocks = WideBlock::values / Format::block_values;
    const int blocks = product.weights.columns / Format::block_values;
    const size_t panel_bytes = static_cast<size_t>(blocks) * tile_bytes<Format>;
    const std::byte* tiles = product.weights.tiles + product.first_panel * panel_bytes;
    const std::byte* end = product.weights.tiles + product.end_panel * panel_bytes;
    const ptrdiff_t lead_bytes =
        std::min<ptrdiff_t>(round_up(least_lead_bytes, step_blocks * tile_bytes<Format>), end - tiles);
    PanelSums sums[max_product_tokens];
    for (int panel = product.first_panel; panel < product.end_panel; ++panel) {
        for (int token = 0; token < product.tokens; ++token) {
            sums[token].halves[0] = sums[token].halves[1] = _mm256_setzero_ps();
        }
        for (int block = 0; block < blocks; block += step_blocks) {
            const int count = std::min(step_blocks, blocks - block);
            const ptrdiff_t beyond_bytes = lead_bytes - (end - tiles);
            const bool jumps = beyond_bytes >= 0 && product.next_weights != nullptr;
            const std::byte* ahead = jumps ? product.next_weights + beyond_bytes : tiles + lead_bytes;
            AccumulateStep(product, {tiles, block, count, ahead}, sums);
            tiles += count * tile_bytes<Format>;
        }
        for (int token = 0; token < product.tokens; ++token) {
            write_panel(product, panel, token, reinterpret_cast<const float*>(&sums[token]));
        }
    }
}

/// For the formats that have no kernel of their own.
void multiply_generically(const Product& product);

}  // namespace moe::cpu::avx2
