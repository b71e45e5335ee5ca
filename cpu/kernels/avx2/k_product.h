// A tile of a 256-value format times up to four tokens.
//
// Four input codes are broadcast to all lanes and meet four codes of each row in one `vpmaddubsw`. Those products
// add up in 16 bits for a run of quads, and one `vpmaddwd` then both widens them and applies the group's scale.
#pragma once

#include "cpu/kernels/avx2/k_codes.h"
#include "cpu/kernels/avx2/k_scales.h"
#include "cpu/kernels/avx2/panels.h"

namespace moe::cpu::MOE_ISA {

/// totals += one run of a part. Quads, inputs and levels all count from the part's start.
template <class Format, int Tokens, class Reader>
MOE_INLINE void accumulate_run(const Reader& read, int first_quad, const WideBlock::Quarter* const (&inputs)[Tokens],
                               const __m256i (*levels)[tile_halves], __m256i (*totals)[tile_halves]) {
    using Part = PartCodes<Format>;
    __m256i sums[Tokens][tile_halves];
    MOE_UNROLL
    for (int quad = first_quad; quad < first_quad + Part::run_quads; ++quad) {
        const __m256i codes[tile_halves] = {read(quad, 0), read(quad, 1)};
        settle(codes[0]);
        settle(codes[1]);
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            const WideBlock::Quarter& quarter = inputs[token][quad / quarter_quads];
            const __m256i input = broadcast_word(quarter.codes + quad % quarter_quads * 4);
            MOE_UNROLL
            for (int half = 0; half < tile_halves; ++half) {
                __m256i& sum = sums[token][half];
                const __m256i product = _mm256_maddubs_epi16(codes[half], input);
                if (quad > first_quad) {
                    sum = _mm256_add_epi16(sum, product);
                } else if (Part::offset_codes) {
                    sum = _mm256_add_epi16(broadcast_word(quarter.offsets[quad % quarter_quads / 4]), product);
                } else {
                    sum = product;
                }
                settle(sum);
            }
        }
    }
    MOE_UNROLL
    for (int half = 0; half < tile_halves; ++half) {
        const __m256i level = levels[first_quad * 4 / Format::group_values][half];
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            totals[token][half] = _mm256_add_epi32(totals[token][half], _mm256_madd_epi16(sums[token][half], level));
        }
    }
    forget_memory();
}

template <class Format>
MOE_INLINE __m256 scale_total(const TileScales<Format>& scales, int half, const WideBlock& input, __m256i total) {
    const __m256 scaled = _mm256_cvtepi32_ps(total) * scales.factors[half];
    if constexpr (Format::has_minimum) {
        __m256i below = _mm256_setzero_si256();
        MOE_UNROLL
        for (int pair = 0; pair < Format::block_values / Format::group_values / 2; ++pair) {
            below = _mm256_add_epi32(below,
                                     _mm256_madd_epi16(scales.minimums[pair][half],
                                                       broadcast_word(input.pair_of_sums(Format::group_values, pair))));
        }
        return _mm256_fnmadd_ps(_mm256_cvtepi32_ps(below), scales.minimum_factors[half], scaled);
    } else {
        return scaled;
    }
}

/// sums += tile * block number `block` of each input. Meanwhile it prefetches `Lines` lines, a few at a time.
template <int Tokens, int Lines, class Format, class Codes>
MOE_INLINE void accumulate_tile(const Codes& codes, const TileScales<Format>& scales, const std::byte* const* rows,
                                int block, Prefetcher ahead, PanelSums* sums) {
    constexpr int run_quads = PartCodes<Format>::run_quads;
    constexpr int parts = tile_quads / Codes::part_quads;
    constexpr int runs = Codes::part_quads / run_quads;
    constexpr int part_lines = divide_up(Lines, parts);
    const WideBlock* blocks[Tokens];
    __m256i totals[Tokens][tile_halves];  // on the stack: the registers are for the sums of a run
    MOE_UNROLL
    for (int token = 0; token < Tokens; ++token) {
        blocks[token] = reinterpret_cast<const WideBlock*>(rows[token]) + block;
        totals[token][0] = totals[token][1] = _mm256_setzero_si256();
    }
    MOE_ROLLED
    for (ptrdiff_t part = 0; part < parts; ++part, ahead = ahead + part_lines * tile_line_bytes) {
        const auto read = codes.part(part);
        const auto* levels = in_register(scales.levels + part * (Codes::part_quads * 4 / Format::group_values));
        const WideBlock::Quarter* inputs[Tokens];
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            inputs[token] = in_register(blocks[token]->quarters + part * (Codes::part_quads / quarter_quads));
        }
        MOE_UNROLL
        for (int run = 0; run < runs; ++run) {
            ahead.prefetch_lines(run * part_lines / runs, (run + 1) * part_lines / runs);
            accumulate_run<Format>(read, run * run_quads, inputs, levels, in_register(totals + 0));
        }
    }
    MOE_UNROLL
    for (int token = 0; token < Tokens; ++token) {
        const __m256 scale = _mm256_set1_ps(blocks[token]->scale);
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            __m256& sum = sums[token].halves[half];
            sum = _mm256_fmadd_ps(scale_total(scales, half, *blocks[token], totals[token][half]), scale, sum);
        }
    }
}

}  // namespace moe::cpu::MOE_ISA
