// What nvcc gives a .cu file, for a C++ compiler. The build forces this header into each of them.
// It has only what our kernels use, so that anything else fails to compile rather than quietly differing.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>

#include "tests/emulator/launch.h"
#include "tests/emulator/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names

// The toolkit makes this nothing for a host compiler, which would give each thread a copy of its own.
#undef __shared__
#undef __launch_bounds__
#define __launch_bounds__(...)

using std::isnan;

inline int min(int left, int right) {
    return left < right ? left : right;
}

inline int max(int left, int right) {
    return left > right ? left : right;
}

inline void* dynamic_shared_memory() {
    return moe::emulator::block_shared_memory();
}

inline void __syncthreads(int line = __builtin_LINE()) {
    moe::emulator::wait_for_block(line);
}

template <class T>
T __shfl_xor_sync(uint32_t mask, T value, int lane_bits, int line = __builtin_LINE()) {
    return std::bit_cast<T>(moe::emulator::exchange_in_warp(std::bit_cast<uint32_t>(value), lane_bits, mask, line));
}

template <class T>
T __ldcv(const T* address) {
    return *address;
}

/// Rounds ties to even, saturates, and turns NaN into zero.
inline int __float2int_rn(float value) {
    constexpr float limit = 0x1p31F;
    if (std::fabs(value) < limit) {
        return static_cast<int>(std::rint(value));
    }
    return isnan(value) ? 0 : value > 0 ? INT32_MAX : INT32_MIN;
}

#if !defined(MOE_HAS_DP4A) || MOE_HAS_DP4A
inline int __dp4a(int left, int right, int sum) {
    const auto product = [=](int shift) { return (left << shift >> 24) * (right << shift >> 24); };
    return sum + product(0) + product(8) + product(16) + product(24);
}
#endif

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
