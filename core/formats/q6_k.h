// Q6_K: 16 groups of 16 six-bit codes. Group g has the value D * s[g] * (code - 32).
//
// Each half of the block holds four stripes of 32 values, in 16 low words and 8 high words:
//
//   words 0-31    low four bits: stripes 0 and 2 share 8 words (low and high nibble), then stripes 1 and 3
//   words 32-47   high two bits: field b of each byte belongs to stripe b
//   words 48-51   s, as signed bytes
//   half          D
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q6K : QuantisedFormat<256, 210, 16, 32> {
    static constexpr WeightType type = WeightType::q6_k;
    static constexpr const char* name = "Q6_K";
    static constexpr bool half_first = false;
    static constexpr int first_high_word = 32;
    static constexpr int first_scale_word = 48;

    static MOE_HOST_DEVICE constexpr int stripe(int quad) { return quad / 8 % 4; }
    static MOE_HOST_DEVICE constexpr int low_word(int quad) { return quad / 32 * 16 + quad % 16; }
    static MOE_HOST_DEVICE constexpr int high_word(int quad) { return first_high_word + quad / 32 * 8 + quad % 8; }

    /// As they are stored, 32 above their values.
    template <class Block>
    static MOE_HOST_DEVICE auto raised_codes(const Block& block, int quad) {
        const auto low = block.word(low_word(quad)) >> (stripe(quad) / 2 * 4) & 0x0f0f0f0fU;
        const auto high = block.word(high_word(quad)) >> (stripe(quad) * 2) & 0x03030303U;
        return low | high << 4;
    }

    template <class Block>
    static MOE_HOST_DEVICE uint32_t codes(const Block& block, int quad) {
        // Takes 32 from each byte with no borrow between bytes: add 96, then flip the sign bit.
        return (raised_codes(block, quad) + 0x60606060U) ^ 0x80808080U;
    }

    template <class Block>
    static MOE_HOST_DEVICE float scale(const Block& block, int group) {
        const auto level = static_cast<int8_t>(block.word(first_scale_word + group / 4) >> (group % 4 * 8));
        return half_to_float(block.half()) * static_cast<float>(level);
    }
};

}  // namespace moe
