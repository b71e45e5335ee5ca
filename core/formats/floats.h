// Plain floating-point weights. A block is one value, so a tile is one column of a panel.
#pragma once

#include "core/host_device.h"
#include "core/weight_type.h"

namespace moe {

struct FloatFormat {
    static constexpr int block_values = 1;
    static constexpr bool quantised = false;
    static constexpr bool half_first = false;
};

struct F32 : FloatFormat {
    static constexpr WeightType type = WeightType::f32;
    static constexpr const char* name = "F32";
    static constexpr int block_bytes = 4;

    template <class Block>
    static MOE_HOST_DEVICE float value(const Block& block) {
        return float_from_bits(block.word(0));
    }
};

struct F16 : FloatFormat {
    static constexpr WeightType type = WeightType::f16;
    static constexpr const char* name = "F16";
    static constexpr int block_bytes = 2;

    template <class Block>
    static MOE_HOST_DEVICE float value(const Block& block) {
        return half_to_float(block.half());
    }
};

struct BF16 : FloatFormat {
    static constexpr WeightType type = WeightType::bf16;
    static constexpr const char* name = "BF16";
    static constexpr int block_bytes = 2;

    template <class Block>
    static MOE_HOST_DEVICE float value(const Block& block) {
        return float_from_bits(static_cast<uint32_t>(block.half()) << 16);
    }
};

}  // namespace moe
