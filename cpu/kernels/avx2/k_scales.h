// The scales of a tile of a 256-value format, unpacked for all tokens. The layouts are drawn in `core/formats`.
#pragma once

#include "core/formats/formats.h"
#include "cpu/kernels/avx2/lanes.h"

namespace moe::cpu::MOE_ISA {

/// Each lane has two half-precision numbers.
MOE_INLINE void split_halves(__m256i words, __m256& low, __m256& high) {
    const __m128i apart = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i both =
        _mm256_permute4x64_epi64(_mm256_shuffle_epi8(words, _mm256_set_m128i(apart, apart)), _MM_SHUFFLE(3, 1, 2, 0));
    low = _mm256_cvtph_ps(_mm256_castsi256_si128(both));
    high = _mm256_cvtph_ps(_mm256_extracti128_si256(both, 1));
}

/// Q4_K and Q5_K.
template <class Format>
struct TileScales {
    __m256i levels[8][tile_halves];    ///< each group's integer scale, in both 16-bit halves of each lane
    __m256 factors[tile_halves];       ///< what multiplies all levels
    __m256i minimums[4][tile_halves];  ///< in pairs, as `WideBlock::group_sums` has them
    __m256 minimum_factors[tile_halves];

    MOE_INLINE explicit TileScales(const std::byte* tile) {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int four = 0; four < 2; ++four) {
                const __m256i scales = six_bit_fields(tile, 0, four, half);
                MOE_UNROLL
                for (int byte = 0; byte < 4; ++byte) {
                    levels[4 * four + byte][half] = spread_byte(scales, byte, 0x80008000);
                }
                const __m256i below = six_bit_fields(tile, 1, four, half);
                minimums[2 * four][half] = below & _mm256_set1_epi16(0xff);
                minimums[2 * four + 1][half] = _mm256_srli_epi16(below, 8);
            }
            split_halves(load_word(tile, 0, half), factors[half], minimum_factors[half]);
        }
    }

private:
    /// The first or last four scales (`which` is 0) or minimums (1), a byte each.
    MOE_INLINE static __m256i six_bit_fields(const std::byte* tile, int which, int four, int half) {
        const __m256i own = load_word(tile, 1 + which, half);
        return four == 0 ? byte_field(own, 0, 0x3f)
                         : byte_field(own, 2, 0x30) | byte_field(load_word(tile, 3, half), 4 * which, 0x0f);
    }
};

template <>
struct TileScales<Q2K> {
    __m256i levels[16][tile_halves];
    __m256 factors[tile_halves];
    __m256i minimums[8][tile_halves];
    __m256 minimum_factors[tile_halves];

    MOE_INLINE explicit TileScales(const std::byte* tile) {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int four = 0; four < 4; ++four) {
                const __m256i word = load_word(tile, four, half);
                MOE_UNROLL
                for (int byte = 0; byte < 4; ++byte) {
                    levels[4 * four + byte][half] = spread_byte(byte_field(word, 0, 0x0f), byte, 0x80008000);
                }
                minimums[2 * four][half] = _mm256_srli_epi16(word, 4) & _mm256_set1_epi16(0x0f);
                minimums[2 * four + 1][half] = _mm256_srli_epi16(word, 12);
            }
            split_halves(load_word(tile, Q2K::factor_word, half), factors[half], minimum_factors[half]);
        }
    }
};

template <>
struct TileScales<Q3K> {
    __m256i levels[16][tile_halves];
    __m256 factors[tile_halves];

    MOE_INLINE explicit TileScales(const std::byte* tile) {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int four = 0; four < 4; ++four) {
                const __m256i raised = load_field(tile, Q3K::first_scale_word + four % 2, half, four / 2 * 4, 0x0f) |
                                       load_field(tile, Q3K::first_scale_word + 2, half, 2 * four - 4, 0x30);
                MOE_UNROLL
                for (int byte = 0; byte < 4; ++byte) {
                    levels[4 * four + byte][half] =
                        _mm256_sub_epi16(spread_byte(raised, byte, 0x80008000), _mm256_set1_epi16(32));
                }
            }
            factors[half] = load_half_field<Q3K>(tile, half) * 0.125F;  // Its raised codes are eightfold.
        }
    }
};

template <>
struct TileScales<Q6K> {
    __m256i levels[16][tile_halves];
    __m256 factors[tile_halves];

    MOE_INLINE explicit TileScales(const std::byte* tile) {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int group = 0; group < 16; ++group) {
                const __m256i four = load_word(tile, Q6K::first_scale_word + group / 4, half);
                levels[group][half] = _mm256_srai_epi16(spread_byte(four, group % 4, 0x00800080), 8);
            }
            factors[half] = load_half_field<Q6K>(tile, half);
        }
    }
};

}  // namespace moe::cpu::MOE_ISA
