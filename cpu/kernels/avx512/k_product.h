// A tile of a 256-value format times many tokens. The integers are those of the AVX2 kernel, so the results are too.
#pragma once

#include "cpu/kernels/avx2/k_codes.h"
#include "cpu/kernels/avx512/k_scales.h"

namespace moe::cpu::MOE_ISA {

/// A whole tile, as a block for a format's header.
struct TileLines {
    using Line = uint32_t __attribute__((vector_size(tile_line_bytes)));

    MOE_INLINE Line word(int index) const { return Line(_mm512_loadu_si512(tile + index * tile_line_bytes)); }

    const std::byte* tile;
};

/// Codes that are unpacked as they are needed, for one token.
template <class Format>
struct PackedLines {
    MOE_INLINE __m512i operator[](int quad) const {
        if constexpr (Format::has_minimum) {
            return __m512i(Format::codes(TileLines{tile}, quad));
        } else {
            return __m512i(Format::raised_codes(TileLines{tile}, quad));
        }
    }

    const std::byte* tile;
};

/// Codes in the L1 cache, for more.
template <class Format>
struct UnpackedLines {
    MOE_INLINE explicit UnpackedLines(const std::byte* tile) {
#pragma GCC unroll 64
        for (int quad = 0; quad < tile_quads; ++quad) {
            lines[quad] = PackedLines<Format>{tile}[quad];
        }
    }

    MOE_INLINE __m512i operator[](ptrdiff_t quad) const {
        return lines[quad];
    }

    __m512i lines[tile_quads];
};

template <class Format, template <class> class Codes>
class KTile {
public:
    MOE_INLINE explicit KTile(const std::byte* tile) : scales_({tile}), codes_{tile} {}

    /// Meanwhile it prefetches `Lines` lines, a few at a time.
    template <int Lines, int Tokens>
    MOE_INLINE void accumulate(TokenGroup<WideBlock, Tokens>& tokens, Prefetcher ahead) const {
        constexpr int quarter_lines = divide_up(Lines, 4);
        __m512i totals[Tokens] = {};
        const auto accumulate_quarter = [&](ptrdiff_t quarter) __attribute__((always_inline)) {
            const Prefetcher own = ahead + quarter * quarter_lines * tile_line_bytes;
            MOE_UNROLL
            for (int group = 0; group < quarter_groups; ++group) {
                own.prefetch_lines(group * quarter_lines / quarter_groups,
                                   (group + 1) * quarter_lines / quarter_groups);
                accumulate_group(tokens.inputs, quarter, group, totals);
            }
        };
        if constexpr (std::is_same_v<Codes<Format>, PackedLines<Format>>) {
            MOE_UNROLL
            for (int quarter = 0; quarter < 4; ++quarter) {
                accumulate_quarter(quarter);
            }
        } else {
            MOE_ROLLED
            for (ptrdiff_t quarter = 0; quarter < 4; ++quarter) {
                accumulate_quarter(quarter);
            }
        }
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            const WideBlock& input = *tokens.inputs[token];
            tokens.sums[token] =
                _mm512_fmadd_ps(scale_total(input, totals[token]), _mm512_set1_ps(input.scale), tokens.sums[token]);
        }
    }

private:
    static constexpr int group_quads = Format::group_values / 4;
    static constexpr int quarter_groups = quarter_quads / group_quads;

    template <int Tokens>
    MOE_INLINE void accumulate_group(const WideBlock* const (&inputs)[Tokens], ptrdiff_t quarter, int group,
                                     __m512i (&totals)[Tokens]) const {
        __m512i sums[Tokens] = {};
        MOE_UNROLL
        for (int quad = group * group_quads; quad < (group + 1) * group_quads; ++quad) {
            const __m512i codes = codes_[quarter * quarter_quads + quad];
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                add_quad_product(sums[token], codes, inputs[token]->quarters[quarter].codes + 4 * quad);
            }
        }
        const __m512i level = scales_.levels[quarter * quarter_groups + group];
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            totals[token] = _mm512_add_epi32(totals[token], _mm512_mullo_epi32(sums[token], level));
            if (const ptrdiff_t pair = 2 * quarter + group / 2; !Format::has_minimum && group % 2 == 0) {
                add_pair_product(totals[token], scales_.pairs[pair], inputs[token]->small_group_sums[pair]);
            }
        }
    }

    MOE_INLINE __m512 scale_total(const WideBlock& input, __m512i total) const {
        const __m512 scaled = _mm512_cvtepi32_ps(total) * scales_.factor;
        if constexpr (Format::has_minimum) {
            __m512i below = _mm512_setzero_si512();
            MOE_UNROLL
            for (int pair = 0; pair < scales_.groups / 2; ++pair) {
                add_pair_product(below, scales_.pairs[pair], input.pair_of_sums(Format::group_values, pair));
            }
            return _mm512_fnmadd_ps(_mm512_cvtepi32_ps(below), scales_.minimum_factor, scaled);
        } else {
            return scaled;
        }
    }

    LineScales<Format> scales_;
    Codes<Format> codes_;
};

}  // namespace moe::cpu::MOE_ISA
