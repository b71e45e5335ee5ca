// Walks a quantised matrix tile by tile, in one or two streams of memory order, and prefetches a little ahead.
#pragma once

#include <algorithm>

#include "cpu/kernels/avx2/lanes.h"
#include "cpu/kernels/avx2/prefetch.h"

namespace moe::cpu::MOE_ISA {

constexpr int register_tokens = 4;

/// One token's sums for a panel.
struct alignas(tile_line_bytes) PanelSums {
    __m256 halves[tile_halves];

    /// A load that spans two stores has to wait until both have reached the cache.
    MOE_INLINE void clear() {
#ifdef __AVX512F__
        _mm512_store_ps(halves, _mm512_setzero_ps());
#else
        halves[0] = halves[1] = _mm256_setzero_ps();
#endif
    }
};

/// The tiles that a kernel takes in one step: those of 256 columns, or fewer at the end of a panel.
struct Step {
    const std::byte* tiles;
    int first_block;
    int blocks;
    Prefetcher ahead;
};

/// A second stream follows the first at a fixed distance, through this product and into the next one.
template <class Format, void (*AccumulateStep)(const Product&, const Step&, PanelSums*)>
void multiply_panels(const Product& product) {
    constexpr int step_blocks = WideBlock::values / Format::block_values;
    constexpr int step_bytes = step_blocks * tile_bytes<Format>;
    const int blocks = product.weights.columns / Format::block_values;
    const ptrdiff_t panel_bytes = static_cast<ptrdiff_t>(blocks) * tile_bytes<Format>;
    const bool has_two = product.prefetching.two_streams && product.tokens <= register_tokens;
    const int stream_panels = divide_up(product.end_panel - product.first_panel, has_two ? 2 : 1);
    const ptrdiff_t stream_bytes = stream_panels * panel_bytes;
    const std::byte* tiles = product.weights.tiles + product.first_panel * panel_bytes;
    const std::byte* end = tiles + stream_bytes;
    const ptrdiff_t lead_bytes =
        std::min<ptrdiff_t>(round_up(product.prefetching.lead_bytes, step_bytes), stream_bytes);
    // What lies past the end is another thread's. Asking again for the last lines costs no traffic.
    const std::byte* next = product.next_weights != nullptr ? product.next_weights : end - lead_bytes;
    const auto read_after = [&](ptrdiff_t bytes) {
        return bytes < end - tiles ? tiles + bytes : next + (bytes - (end - tiles));
    };
    PanelSums sums[max_product_tokens];
    for (int panel = product.first_panel; panel < product.first_panel + stream_panels; ++panel) {
        const int streams = panel + stream_panels < product.end_panel ? 2 : 1;
        for (int index = 0; index < streams * product.tokens; ++index) {
            sums[index].clear();
        }
        for (int block = 0; block < blocks; block += step_blocks) {
            const int count = std::min(step_blocks, blocks - block);
            const Prefetcher ahead = {read_after(step_bytes), read_after(lead_bytes)};
            MOE_ROLLED
            for (ptrdiff_t stream = 0; stream < streams; ++stream) {
                const ptrdiff_t apart = stream * stream_bytes;
                AccumulateStep(product, {tiles + apart, block, count, ahead + apart}, sums + stream * product.tokens);
            }
            tiles += count * tile_bytes<Format>;
        }
        const PanelSums* finished = sums;
        for (int own = panel; own < product.end_panel; own += stream_panels) {
            for (int token = 0; token < product.tokens; ++token) {
                write_panel(product, own, token, reinterpret_cast<const float*>(finished++));
            }
        }
    }
}

constexpr int stripe_quads = ByteBlock::values / 4;
constexpr int stripe_octets = stripe_quads / 2;
constexpr int step_stripes = WideBlock::values / ByteBlock::values;

/// Calls `visit(stripe, tile, stripe within it)` for each 32 columns of a step, and prefetches a later step meanwhile.
/// So many stripes of a large block are unrolled, which makes their shifts constant and shares their common work.
template <class Format, int Unrolled = 1, class Visit>
MOE_INLINE void for_each_stripe(const Step& step, const Visit& visit) {
    constexpr unsigned block_stripes = Format::block_values / ByteBlock::values;
    constexpr int stripe_bytes = tile_bytes<Format> / block_stripes;
    constexpr unsigned together = block_stripes == 1 ? block_stripes : Unrolled;
    const unsigned count = block_stripes == step_stripes ? step_stripes : step.blocks;
    MOE_ROLLED
    for (unsigned part = 0; part < count / together; ++part) {
        MOE_UNROLL
        for (unsigned within = 0; within < together; ++within) {
            const unsigned stripe = part * together | within;
            step.ahead.prefetch_piece<stripe_bytes>(stripe);
            visit(stripe, step.tiles + (block_stripes == 1 ? stripe * tile_bytes<Format> : 0),
                  static_cast<int>(stripe % block_stripes));
        }
    }
}

/// For the formats that have no kernel of their own.
void multiply_generically(const Product& product);

}  // namespace moe::cpu::MOE_ISA
