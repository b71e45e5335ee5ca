// Q5_1: 32 five-bit codes, with the value D * code + M. It serves the KV cache.
//
//   word 0       D in the low half, M in the high half
//   word 1       bit i: the top bit of code i
//   words 2-5    byte i: the rest of code i in the low nibble, and of code i + 16 in the high
#pragma once

#include "libmoe/core/host_device.h"

namespace moe {

struct Q51 {
    static constexpr int block_values = 32;
    static constexpr int block_bytes = 24;
    static constexpr bool quantised = true;
    static constexpr int group_values = 32;
    static constexpr bool has_minimum = true;

    template <class Block>
    static MOE_HOST_DEVICE uint32_t codes(const Block& block, int quad) {
        // The product carries bit i of four to the bottom of byte i.
        const uint32_t tops = (block.word(1) >> (4 * quad) & 15U) * 0x00204081U & 0x01010101U;
        return (block.word(2 + quad % 4) >> (quad / 4 * 4) & 0x0f0f0f0fU) | tops << 4;
    }

    template <class Block>
    static MOE_HOST_DEVICE float scale(const Block& block, int /*group*/) {
        return half_to_float(static_cast<uint16_t>(block.word(0)));
    }

    template <class Block>
    static MOE_HOST_DEVICE float minimum(const Block& block, int /*group*/) {
        return -half_to_float(static_cast<uint16_t>(block.word(0) >> 16));
    }

    template <class Block>
    static MOE_HOST_DEVICE void encode(const float (&values)[block_values], const Block& block) {
        float least = values[0];
        float most = values[0];
        for (const float value : values) {
            least = value < least ? value : least;
            most = value > most ? value : most;
        }
        const float factor = most > least ? 31 / (most - least) : 0;
        block.word(0) = float_to_half((most - least) / 31) | static_cast<uint32_t>(float_to_half(least)) << 16;
        uint32_t tops = 0;
        for (int word = 0; word < 4; ++word) {
            uint32_t bits = 0;
            for (int nibble = 0; nibble < 8; ++nibble) {
                const int index = 4 * word + nibble / 2 + nibble % 2 * 16;
                const uint32_t code = clamped_code((values[index] - least) * factor + 0.5F, 31);
                bits |= (code & 15U) << (4 * nibble);
                tops |= code >> 4 << index;
            }
            block.word(2 + word) = bits;
        }
        block.word(1) = tops;
    }
};

}  // namespace moe
