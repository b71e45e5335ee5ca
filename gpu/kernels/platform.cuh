// All that differs between cards, and all assembly.
#pragma once

#include <cstddef>
#include <cstdint>

#define MOE_DEVICE __device__ __forceinline__

namespace moe::gpu {

/// The block's shared memory, whose size its launch gives.
template <class T>
MOE_DEVICE T* shared_memory() {
    extern __shared__ uint4 memory[];
    return reinterpret_cast<T*>(memory);
}

/// Adds the products of four pairs of signed bytes to a sum.
MOE_DEVICE int dot_bytes(uint32_t left, uint32_t right, int sum) {
#if __CUDA_ARCH__ >= 610
    return __dp4a(static_cast<int>(left), static_cast<int>(right), sum);
#else
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8) {
        sum += static_cast<int8_t>(left >> shift) * static_cast<int8_t>(right >> shift);
    }
    return sum;
#endif
}

}  // namespace moe::gpu
