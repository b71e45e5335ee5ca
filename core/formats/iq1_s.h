// IQ1_S: 8 groups of 4 octets of -1, 0 and 1 from a codebook, shifted by an eighth. Group g has the value
// D * (2 * s[g] + 1) * (code ± 1/8).
//
//   half         D
//   words 0-7    the low byte of each index
//   words 8-11   16 bits for each group: the top three of its four indices, three of s[g], and one for a shift down
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ1S : QuantisedFormat<256, 50, 32, 16, Codes::above_minimum> {
    static constexpr WeightType type = WeightType::iq1_s;
    static constexpr const char* name = "IQ1_S";

    /// The book has 0, 8 and 16, in eighths. The minimum takes 7 or 9 off.
    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        return look_up(IQ1Book{}, block, stripe, top_bits(block.word(8 + stripe / 2), stripe % 2 * 16, 3), index);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ1S>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * float_of((field<16>(block, 8, group) >> 11 & 14U) | 1U) * 0.125F;
    }

    template <class Block>
    static MOE_HOST_DEVICE auto minimum(const Block& block, int group) {
        return scale(block, group) * float_of((field<16>(block, 8, group) >> 14 & 2U) + 7U);
    }
};

}  // namespace moe
