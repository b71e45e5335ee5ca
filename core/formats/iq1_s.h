// IQ1_S: 8 groups of 4 octets of -1, 0 and 1 from a codebook, shifted by an eighth. Group g has the value
// D * (2 * s[g] + 1) * (code ± 1/8).
//
//   half         D
//   words 0-7    the low byte of each index
//   words 8-11   16 bits for each group: the top three of its four indices, three of s[g], and one for a shift down
#pragma once

#include "core/formats/codebooks.h"

namespace moe {

struct IQ1S : QuantisedFormat<256, 50, 32, 9> {
    static constexpr WeightType type = WeightType::iq1_s;
    static constexpr const char* name = "IQ1_S";

    /// In eighths. `is_lower` is 0 or 1.
    template <class Word>
    static MOE_HOST_DEVICE Octet<Word> shifted_entry(Word index, Word is_lower) {
        const Octet<Word> raised = look_up(IQ1Book{}, index);
        const Word shift = (is_lower - 1U) & 0x02020202U;
        return {each_less(raised.first + shift, 9), each_less(raised.second + shift, 9)};
    }

    template <class Block>
    static MOE_HOST_DEVICE auto octet(const Block& block, int stripe, int index) {
        const auto bits = field<16>(block, 8, stripe);
        return shifted_entry(field<8>(block, stripe, index) | (bits >> (3 * index) & 7U) << 8, bits >> 15);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return half_of_octet<IQ1S>(block, quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int group) {
        return float_of_half(block.half()) * float_of((field<16>(block, 8, group) >> 11 & 14U) | 1U) * 0.125F;
    }
};

}  // namespace moe
