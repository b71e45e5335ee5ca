// IQ4_XS: 8 groups of 32 indices into IQ4_NL's levels. Group g has the value D * (s[g] - 32) * level, with 6-bit s.
//
//   word 0       D in the low half; above it, the top two bits of each s
//   word 1       the low nibble of each s
//   words 2-33   4 words for each group, as Q4_0 has its codes
#pragma once

#include "core/formats/iq4_nl.h"

namespace moe {

struct IQ4XS : QuantisedFormat<256, 136, 32, 127> {
    static constexpr WeightType type = WeightType::iq4_xs;
    static constexpr const char* name = "IQ4_XS";

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return IQ4NL::levels(nibbles(block, 2, quad));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.word(0)) *
               float_of((field<4>(block, 1, group) | field<2>(block, 0, 8 + group) << 4) - 32U);
    }
};

}  // namespace moe
