// IQ1_M: as IQ1_S, but with a scale for each two octets, and a shift for each one.
//
//   words 0-7    the low byte of each index
//   words 8-11   a nibble for each octet: the top three bits of its index, and one for a shift down
//   words 12-13  four times 16 bits: four 3-bit s, and then a nibble of D
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ1M : QuantisedFormat<256, 56, 16, 9> {
    static constexpr WeightType type = WeightType::iq1_m;
    static constexpr const char* name = "IQ1_M";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const auto tops = top_bits(block.word(8 + stripe / 2), stripe % 2 * 16, 4);
        const auto raised = look_up(IQ1Book{}, block, stripe, tops, index);
        const auto shift = ((tops.word >> (tops.first + 4 * index + 3) & 1U) - 1U) & 0x02020202U;
        return octet_of(each_less(raised.first + shift, 9), each_less(raised.second + shift, 9));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ1M>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        const auto half = field<4>(block, 12, 3) | field<4>(block, 12, 7) << 4 | field<4>(block, 12, 11) << 8 |
                          field<4>(block, 12, 15) << 12;
        const auto level = field<16>(block, 12, group / 4) >> (group % 4 * 3) & 7U;
        return float_of_half(half) * float_of(level << 1 | 1U) * 0.125F;
    }
};

}  // namespace moe
