// What the kernels on the tensor cores share: a lane's place in a fragment, and operands in half precision.
#pragma once

#include "core/formats/formats.h"
#include "gpu/kernels/common.cuh"

namespace moe::gpu {

// These kernels have a warp for each value of threadIdx.y. `platform.cuh` says what g and t select.

MOE_DEVICE int lane_g() {
    return static_cast<int>(threadIdx.x / 4 % 8);
}

MOE_DEVICE int lane_t() {
    return static_cast<int>(threadIdx.x % 4);
}

MOE_DEVICE uint32_t word_of(__half2 pair) {
    return *reinterpret_cast<const uint32_t*>(&pair);
}

MOE_DEVICE __half2 pair_in(uint32_t word) {
    return *reinterpret_cast<const __half2*>(&word);
}

MOE_DEVICE uint32_t pack_halves(float first, float second) {
    return word_of(__floats2half2_rn(first, second));
}

/// Operand A of `multiply_tiles`.
struct alignas(16) Operand {
    uint32_t words[4];
};

/// The sums of two neighbouring products lie just as the next product wants its operand.
MOE_DEVICE Operand operand_of(const float (&left)[4], const float (&right)[4]) {
    return {{pack_halves(left[0], left[1]), pack_halves(left[2], left[3]), pack_halves(right[0], right[1]),
             pack_halves(right[2], right[3])}};
}

/// Turns a group's codes into halves, without a conversion for each.
class HalfUnpacker {
public:
    MOE_DEVICE explicit HalfUnpacker(GroupScale group)
        : scale_(__float2half2_rn(group.scale)), offset_(__float2half2_rn(-group.minimum)) {}

    /// The first or the second two of four codes.
    MOE_DEVICE uint32_t pair(uint32_t codes, int number) const {
        constexpr uint32_t exponents = 0x64646464U;  // with a byte b below one of these, a half is 1024 + b
        const uint32_t raised = __byte_perm(codes ^ 0x80808080U, exponents, number == 0 ? 0x4140 : 0x4342);
        return word_of(__hfma2(__hsub2(pair_in(raised), __float2half2_rn(1024 + 128)), scale_, offset_));
    }

private:
    __half2 scale_;
    __half2 offset_;
};

}  // namespace moe::gpu
