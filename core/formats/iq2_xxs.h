// IQ2_XXS: 8 groups of 4 octets from a codebook, with signs. Group g has the value D * (s[g] + 0.5) / 4 * code.
//
//   half         D
//   word 2g      the group's four indices
//   word 2g + 1  seven signs for each octet, and then s[g] in the top nibble
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ2XXS : QuantisedFormat<256, 66, 32, 43> {
    static constexpr WeightType type = WeightType::iq2_xxs;
    static constexpr const char* name = "IQ2_XXS";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const auto sizes = look_up(IQ2XXSBook{}, block, 2 * stripe, index);
        return with_even_signs(sizes, block.word(2 * stripe + 1), 7 * index);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ2XXS>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * 0.25F * (float_of(block.word(2 * group + 1) >> 28) + 0.5F);
    }
};

}  // namespace moe
