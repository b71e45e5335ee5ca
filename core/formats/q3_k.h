// Q3_K: 16 groups of 16 three-bit codes. Group g has the value D * (s[g] - 32) * (code - 4), with 6-bit s.
//
//   words 0-7    the top bits: bit b of each byte belongs to stripe b of 32 values
//   words 8-23   the other two, as in Q2_K
//   words 24-25  byte g: the low nibbles of s[g] and s[g + 8]
//   word 26      byte g: the top two bits of s[g], s[g + 4], s[g + 8] and s[g + 12]
//   half         D
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q3K : QuantisedFormat<256, 110, 16, 4> {
    static constexpr WeightType type = WeightType::q3_k;
    static constexpr const char* name = "Q3_K";
    static constexpr bool half_first = false;
    static constexpr int first_low_word = 8;
    static constexpr int first_scale_word = 24;

    /// Eight times the values, and 32 above that as Q6_K's are.
    template <class Block>
    static MOE_HOST_DEVICE auto raised_codes(const Block& block, int quad) {
        const auto moved = [](auto word, int from, int to) {
            return from < to ? word << (to - from) : word >> (from - to);
        };
        return (moved(block.word(first_low_word + quad / 32 * 8 + quad % 8), quad / 8 % 4 * 2, 3) & 0x18181818U) |
               (moved(block.word(quad % 8), quad / 8, 5) & 0x20202020U);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        const auto low = block.word(first_low_word + quad / 32 * 8 + quad % 8) >> (quad / 8 % 4 * 2) & 0x03030303U;
        return each_less(low | (block.word(quad % 8) >> (quad / 8) & 0x01010101U) << 2, 4);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        const auto level = field<4>(block, first_scale_word, group % 8 * 2 + group / 8) |
                           field<2>(block, first_scale_word + 2, group % 4 * 4 + group / 4) << 4;
        return float_of_half(block.half()) * float_of(level - 32U);
    }
};

}  // namespace moe
