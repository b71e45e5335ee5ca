// IQ3_S: 8 groups of 8 quads from a codebook, with signs. Group g has the value D * (2 * s[g] + 1) * code.
//
//   half         D
//   words 0-15   the low byte of each index
//   words 16-17  the top bit of each
//   words 18-25  a sign for each code
//   word 26      a nibble for each s
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ3S : QuantisedFormat<256, 110, 32, 15> {
    static constexpr WeightType type = WeightType::iq3_s;
    static constexpr const char* name = "IQ3_S";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const IQ3SBook book;
        const int word = 2 * stripe + index / 2;
        const int byte = index % 2 * 2;
        const auto tops = top_bits(block.word(16 + stripe / 4), stripe % 4 * 8 + index / 2 * 4, 1);
        const auto both = octet_of(look_up(book, block, word, tops, byte), look_up(book, block, word, tops, byte + 1));
        return with_signs(both, block.word(18 + stripe), index);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ3S>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * float_of(field<4>(block, 26, group) << 1 | 1U);
    }
};

}  // namespace moe
