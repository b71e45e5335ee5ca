// Small helpers that compile for both the host and a CUDA device.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define MOE_HOST_DEVICE __host__ __device__ __forceinline__
#else
// Always inlined, so that no copy compiled for a newer instruction set is left for the linker to pick.
#define MOE_HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace moe {

template <class T>
MOE_HOST_DEVICE constexpr T divide_up(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

template <class T>
MOE_HOST_DEVICE constexpr T round_up(T value, T multiple) {
    return divide_up(value, multiple) * multiple;
}

/// The whole part of a number, held within 0 and `most`. NaN gives 0.
MOE_HOST_DEVICE uint32_t clamped_code(float value, float most) {
    return static_cast<uint32_t>(value > 0 ? (value < most ? value : most) : 0);
}

MOE_HOST_DEVICE float float_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

MOE_HOST_DEVICE uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MOE_HOST_DEVICE float half_to_float(uint16_t half) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(half));
#else
    const uint32_t sign = (half & 0x8000U) << 16;
    const uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00U) {  // infinity or NaN
        return float_from_bits(sign | 0x7f800000U | magnitude << 13);
    }
    if (magnitude < 0x400U) {  // subnormal
        return float_from_bits(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
    }
    return float_from_bits(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
#endif
}

/// Rounds to the nearest half-precision number, ties to even.
MOE_HOST_DEVICE uint16_t float_to_half(float value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const uint32_t sign = bits_of(value) >> 16 & 0x8000U;
    const uint32_t magnitude = bits_of(value) & 0x7fffffffU;
    uint32_t half = 0;
    if (magnitude >= bits_of(0x1p16F)) {
        half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < bits_of(0x1p-14F)) {
        // Floats near one half are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
        half = bits_of(float_from_bits(magnitude) + 0.5F) - bits_of(0.5F);
    } else {
        half = (magnitude - ((127U - 15U) << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    return static_cast<uint16_t>(sign | half);
#endif
}

}  // namespace moe
