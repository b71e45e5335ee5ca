// Q4_K: 8 groups of 32 four-bit codes. Group g has the value D * s[g] * code - M * m[g], with 6-bit s and m.
//
//   word 0       D in the low half, M in the high half
//   word 1       byte g: s[g] in bits 0-5, the top of s[g + 4] in bits 6-7
//   word 2       byte g: m[g] in bits 0-5, the top of m[g + 4] in bits 6-7
//   word 3       byte g: the low nibbles of s[g + 4] and m[g + 4]
//   words 4-35   8 words for each pair of groups: the even one in the low nibbles, the odd one in the high
#pragma once

#include "core/formats/words.h"

namespace moe {

/// Words 0 to 3, which Q4_K and Q5_K share.
template <int BlockBytes, int PeakCode>
struct SixBitScales : QuantisedFormat<256, BlockBytes, 32, PeakCode, Codes::above_minimum> {
    template <class Block>
    static MOE_HOST_DEVICE float scale(const Block& block, int group) {
        return block_factor(block, 0) * level(block, group, 0);
    }

    template <class Block>
    static MOE_HOST_DEVICE float minimum(const Block& block, int group) {
        return block_factor(block, 1) * level(block, group, 1);
    }

    // Each takes `which`: 0 for the scales, and 1 for the minimums.

    /// D or M.
    template <class Block>
    static MOE_HOST_DEVICE float block_factor(const Block& block, int which) {
        return half_to_float(static_cast<uint16_t>(block.word(0) >> (16 * which)));
    }

    /// s[group] or m[group].
    template <class Block>
    static MOE_HOST_DEVICE float level(const Block& block, int group, int which) {
        const int shift = group % 4 * 8;
        const uint32_t own = block.word(1 + which) >> shift;
        return static_cast<float>(group < 4 ? own & 63U
                                            : (own >> 2 & 48U) | (block.word(3) >> (shift + 4 * which) & 15U));
    }
};

struct Q4K : SixBitScales<144, 15> {
    static constexpr WeightType type = WeightType::q4_k;
    static constexpr const char* name = "Q4_K";
    static constexpr int first_code_word = 4;

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        const int group = quad / 8;
        return block.word(first_code_word + group / 2 * 8 + quad % 8) >> (group % 2 * 4) & 0x0f0f0f0fU;
    }
};

}  // namespace moe
