// Q8_0: 32 signed bytes under one scale.
//
//   half         D, the scale
//   words 0-7    the codes, in order
#pragma once

#include "core/formats/words.h"

namespace moe {

struct Q80 : QuantisedFormat<32, 34, 32, 128> {
    static constexpr WeightType type = WeightType::q8_0;
    static constexpr const char* name = "Q8_0";

    template <class Block>
    static MOE_HOST_DEVICE uint32_t codes(const Block& block, int quad) {
        return block.word(quad);
    }

    template <class Block>
    static MOE_HOST_DEVICE float scale(const Block& block, int /*group*/) {
        return half_to_float(block.half());
    }

    template <class Block>
    static MOE_HOST_DEVICE void encode(const float (&values)[block_values], const Block& block) {
        float peak = 0;
        for (const float value : values) {
            peak = fabsf(value) > peak ? fabsf(value) : peak;
        }
        const float factor = peak > 0 ? 127 / peak : 0;
        block.half() = float_to_half(peak / 127);
        for (int quad = 0; quad < 8; ++quad) {
            uint32_t biased = 0;
            for (int index = 0; index < 4; ++index) {
                biased |= clamped_code(values[4 * quad + index] * factor + 128.5F, 255) << (8 * index);
            }
            block.word(quad) = biased ^ 0x80808080U;
        }
    }
};

}  // namespace moe
