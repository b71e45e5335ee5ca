// IQ4_NL: 32 four-bit indices into 16 uneven levels, with the value D * level.
//
//   half         D
//   words 0-3    the indices, as Q4_0 has its codes
#pragma once

#include "core/formats/words.h"

namespace moe {

struct IQ4NL : QuantisedFormat<32, 18, 32, 127> {
    static constexpr WeightType type = WeightType::iq4_nl;
    static constexpr const char* name = "IQ4_NL";

    /// -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89 and 113.
    template <class Word>
    static MOE_HOST_DEVICE Word levels(Word indices) {
        return look_up_bytes(indices, 0xf6eaddcfbfad9881U, 0x7159453526190d01U);
    }

    template <class Block>
    static MOE_HOST_DEVICE auto codes(const Block& block, int quad) {
        return levels(nibbles(block, 0, quad));
    }

    template <class Block>
    static MOE_HOST_DEVICE auto scale(const Block& block, int /*group*/) {
        return float_of_half(block.half());
    }
};

}  // namespace moe
