// IQ3_XXS: 8 groups of 8 quads from a codebook, with signs. Group g has the value D * (s[g] + 0.5) / 2 * code.
//
//   half         D
//   words 0-15   a byte for each index
//   word 16 + g  seven signs for each pair of quads, and then s[g] in the top nibble
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ3XXS : QuantisedFormat<256, 98, 32, 62> {
    static constexpr WeightType type = WeightType::iq3_xxs;
    static constexpr const char* name = "IQ3_XXS";

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const IQ3XXSBook book;
        const int word = 2 * stripe + index / 2;
        const auto sizes =
            octet_of(look_up(book, block, word, index % 2 * 2), look_up(book, block, word, index % 2 * 2 + 1));
        return with_even_signs(sizes, block.word(16 + stripe), 7 * index);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ3XXS>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * 0.5F * (float_of(block.word(16 + group) >> 28) + 0.5F);
    }
};

}  // namespace moe
