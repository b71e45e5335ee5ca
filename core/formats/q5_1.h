// Q5_1: 32 five-bit codes, with the value D * code + M.
//
//   word 0       D in the low half, M in the high half
//   word 1       bit i: the top bit of code i
//   words 2-5    the other four, as in Q4_0
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q51 : QuantisedFormat<32, 24, 32, 31, Codes::above_minimum> {
    static constexpr WeightType type = WeightType::q5_1;
    static constexpr const char* name = "Q5_1";

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return nibbles(block, 2, quad) | (bytes_of_bits(block.word(1) >> (4 * quad)) & 0x10101010U);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        return float_of_half(block.word(0));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto minimum(const Block& block, int /*group*/) {
        return -float_of_half(block.word(0) >> 16);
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
