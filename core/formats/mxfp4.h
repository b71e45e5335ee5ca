// MXFP4: 32 four-bit floats, times 2 to the power of E - 127.
//
//   half         E, which is only one byte
//   words 0-3    the floats, as Q4_0 has its codes: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then their negatives
#pragma once

#include "core/formats/words.h"

namespace moe {

struct MXFP4 : QuantisedFormat<32, 17, 32, 12> {
    static constexpr WeightType type = WeightType::mxfp4;
    static constexpr const char* name = "MXFP4";

    /// Twice the floats.
    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return look_up_bytes(nibbles(block, 0, quad), 0x0c08060403020100U, 0xf4f8fafcfdfeff00U);
    }

    /// Half the power. The two smallest are subnormal.
    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        const auto exponent = block.half();
        return float_from_bits(larger((exponent - 1U) << 23, (exponent + 1U) << 21));
    }
};

}  // namespace moe
