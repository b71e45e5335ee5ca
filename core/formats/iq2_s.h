// IQ2_S: 16 groups of 2 octets from a codebook, with signs. Group g has the value D * (s[g] + 0.5) / 4 * code.
//
//   half         D
//   words 0-7    the low byte of each index
//   words 8-15   a sign for each code
//   words 16-17  the top two bits of each index
//   words 18-19  a nibble for each s
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ2S : QuantisedFormat<256, 82, 16, 43> {
    static constexpr WeightType type = WeightType::iq2_s;
    static constexpr const char* name = "IQ2_S";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const auto tops = top_bits(block.word(16 + stripe / 4), stripe % 4 * 8, 2);
        return with_signs(look_up(IQ2SBook{}, block, stripe, tops, index), block.word(8 + stripe), index);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ2S>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * 0.25F * (float_of(field<4>(block, 18, group)) + 0.5F);
    }
};

}  // namespace moe
