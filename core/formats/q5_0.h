// Q5_0: 32 five-bit codes, with the value D * (code - 16).
//
//   half         D
//   word 0       bit i: the top bit of code i
//   words 1-4    the other four, as in Q4_0
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q50 : QuantisedFormat<32, 22, 32, 16> {
    static constexpr WeightType type = WeightType::q5_0;
    static constexpr const char* name = "Q5_0";

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return each_less(nibbles(block, 1, quad) | (bytes_of_bits(block.word(0) >> (4 * quad)) & 0x10101010U), 16);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        return float_of_half(block.half());
    }
};

}  // namespace moe
