// Q4_1: 32 four-bit codes, with the value D * code + M.
//
//   word 0       D in the low half, M in the high half
//   words 1-4    the codes, as in Q4_0
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q41 : QuantisedFormat<32, 20, 32, 15, Codes::above_minimum> {
    static constexpr WeightType type = WeightType::q4_1;
    static constexpr const char* name = "Q4_1";

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return nibbles(block, 1, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        return float_of_half(block.word(0));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto minimum(const Block& block, int /*group*/) {
        return -float_of_half(block.word(0) >> 16);
    }
};

}  // namespace moe
