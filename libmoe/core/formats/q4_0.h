// Q4_0: 32 four-bit codes, with the value D * (code - 8). It serves the KV cache.
//
//   half         D
//   words 0-3    byte i: code i in the low nibble, code i + 16 in the high
#pragma once

#include "libmoe/core/host_device.h"

namespace moe {

struct Q40 {
    static constexpr int block_values = 32;
    static constexpr int block_bytes = 18;
    static constexpr bool quantised = true;
    static constexpr int group_values = 32;
    static constexpr bool has_minimum = false;

    template <class Block>
    static MOE_HOST_DEVICE uint32_t codes(const Block& block, int quad) {
        const uint32_t nibbles = block.word(quad % 4) >> (quad / 4 * 4) & 0x0f0f0f0fU;
        return (nibbles + 0x78787878U) ^ 0x80808080U;  // takes 8 from each byte, with no borrow between them
    }

    template <class Block>
    static MOE_HOST_DEVICE float scale(const Block& block, int /*group*/) {
        return half_to_float(block.half());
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
