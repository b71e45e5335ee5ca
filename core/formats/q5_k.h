// Q5_K: Q4_K with a fifth bit on each code.
//
//   words 0-3     scales and minimums, as in Q4_K
//   words 4-11    bit g of byte i is the fifth bit of code i of group g
//   words 12-43   the low four bits, as in Q4_K
#pragma once

#include "core/formats/q4_k.h"

namespace moe {

struct Q5K : SixBitScales<176, 31> {
    static constexpr WeightType type = WeightType::q5_k;
    static constexpr const char* name = "Q5_K";
    static constexpr int first_high_word = 4;
    static constexpr int first_code_word = 12;

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        const int group = quad / 8;
        const auto low = block.word(first_code_word + group / 2 * 8 + quad % 8) >> (group % 2 * 4) & 0x0f0f0f0fU;
        const auto high = block.word(first_high_word + quad % 8) >> group & 0x01010101U;
        return low | high << 4;
    }
};

}  // namespace moe
