// Q2_K: 16 groups of 16 two-bit codes. Group g has the value D * s[g] * code - M * m[g].
//
//   words 0-3    byte g: s[g] in the low nibble, m[g] in the high
//   words 4-19   8 words for each half of the block: field b of each byte belongs to its stripe b of 32 values
//   word 20      D in the low half, M in the high half
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q2K : QuantisedFormat<256, 84, 16, 3, Codes::above_minimum> {
    static constexpr WeightType type = WeightType::q2_k;
    static constexpr const char* name = "Q2_K";
    static constexpr int first_code_word = 4;
    static constexpr int factor_word = 20;

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return block.word(first_code_word + quad / 32 * 8 + quad % 8) >> (quad / 8 % 4 * 2) & 0x03030303U;
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.word(factor_word)) * float_of(field<4>(block, 0, 2 * group));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto minimum(const Block& block, int group) {
        return float_of_half(block.word(factor_word) >> 16) * float_of(field<4>(block, 0, 2 * group + 1));
    }
};

}  // namespace moe
