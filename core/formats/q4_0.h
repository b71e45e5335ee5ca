// Q4_0: 32 four-bit codes, with the value D * (code - 8).
//
//   half         D
//   words 0-3    byte i: code i in the low nibble, code i + 16 in the high
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q40 : QuantisedFormat<32, 18, 32, 8> {
    static constexpr WeightType type = WeightType::q4_0;
    static constexpr const char* name = "Q4_0";

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return each_less(nibbles(block, 0, quad), 8);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        return float_of_half(block.half());
    }

    /// The value furthest from zero gets code 0, whatever its sign.
    template <class Block>
    static MOE_HOST_DEVICE void encode(const float (&values)[block_values], const Block& block) {
        float extreme = 0;
        for (const float value : values) {
            extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
        }
        const float factor = extreme != 0 ? -8 / extreme : 0;
        block.half() = float_to_half(extreme / -8);
        for (int word = 0; word < 4; ++word) {
            uint32_t bits = 0;
            for (int nibble = 0; nibble < 8; ++nibble) {
                const float value = values[4 * word + nibble / 2 + nibble % 2 * 16];
                bits |= clamped_code(value * factor + 8.5F, 15) << (4 * nibble);
            }
            block.word(word) = bits;
        }
    }
};

}  // namespace moe
