// The scales of a tile of a K type, unpacked for all tokens. The layouts are drawn in `core/formats`.
#pragma once

#include "core/formats/formats.h"
#include "cpu/kernels/avx512/row_words.h"

namespace moe::cpu::MOE_ISA {

/// The integer scales (`which` is 0) or minimums (1) of four groups, a byte each. Without minimums they are signed.
template <class Format>
MOE_INLINE Words four_levels(const WholeTile<Format>& blocks, int four, int which) {
    if constexpr (std::is_same_v<Format, Q2K>) {
        return blocks.word(four) >> (4 * which) & 0x0f0f0f0fU;
    } else if constexpr (std::is_same_v<Format, Q3K>) {
        const Words low = blocks.word(Q3K::first_scale_word + four % 2) >> (four / 2 * 4) & 0x0f0f0f0fU;
        return each_less(low | (blocks.word(Q3K::first_scale_word + 2) >> (2 * four) << 4 & 0x30303030U), 32);
    } else if constexpr (std::is_same_v<Format, Q6K>) {
        return blocks.word(Q6K::first_scale_word + four);
    } else {
        const Words own = blocks.word(1 + which);
        return four == 0 ? own & 0x3f3f3f3fU : (own >> 2 & 0x30303030U) | (blocks.word(3) >> (4 * which) & 0x0f0f0f0fU);
    }
}

template <class Format>
struct LineScales {
    static constexpr int groups = Format::block_values / Format::group_values;

    MOE_INLINE explicit LineScales(const WholeTile<Format>& blocks) {
        MOE_UNROLL
        for (int four = 0; four < groups / 4; ++four) {
            const Words bytes = four_levels(blocks, four, 0);
            MOE_UNROLL
            for (int byte = 0; byte < 4; ++byte) {
                levels[4 * four + byte] = Format::has_minimum ? rearranged(bytes, 0x80808000U + byte).lanes
                                                              : _mm512_srai_epi32((bytes << (24 - 8 * byte)).lanes, 24);
            }
            const __m512i below = four_levels(blocks, four, Format::has_minimum ? 1 : 0).lanes;
            MOE_UNROLL
            for (int odd = 0; odd < 2; ++odd) {
                const __m512i two = _mm512_srai_epi16(_mm512_slli_epi16(below, odd == 0 ? 8 : 0), 8);
                pairs[2 * four + odd] = Format::has_minimum ? two : _mm512_mullo_epi16(two, _mm512_set1_epi16(-32));
            }
        }
        if constexpr (Format::has_minimum) {
            const Words both = blocks.word(std::is_same_v<Format, Q2K> ? Q2K::factor_word : 0);
            factor = float_of_half(both);
            minimum_factor = float_of_half(both >> 16);
        } else {
            factor =
                float_of_half(blocks.half()) * (std::is_same_v<Format, Q3K> ? 0.125F : 1);  // for its eightfold codes
        }
    }

    __m512i levels[groups];
    /// The minimums, or else -32 times the levels, which takes off what the codes were raised by. They lie as
    /// `WideBlock::pair_of_sums` has their groups.
    __m512i pairs[groups / 2];
    __m512 factor;
    __m512 minimum_factor;
};

}  // namespace moe::cpu::MOE_ISA
