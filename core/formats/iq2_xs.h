// IQ2_XS: 16 groups of 2 octets from a codebook, with signs. Group g has the value D * (s[g] + 0.5) / 4 * code.
//
//   half         D
//   words 0-15   16 bits for each octet: nine of index, and then seven signs
//   words 16-17  a nibble for each s
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ2XS : QuantisedFormat<256, 74, 16, 43> {
    static constexpr WeightType type = WeightType::iq2_xs;
    static constexpr const char* name = "IQ2_XS";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const auto sizes = look_up_halves(IQ2XSBook{}, block, 2 * stripe, index);
        return with_even_signs(sizes, block.word(2 * stripe + index / 2), index % 2 * 16 + 9);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ2XS>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * 0.25F * (float_of(field<4>(block, 16, group)) + 0.5F);
    }
};

}  // namespace moe
