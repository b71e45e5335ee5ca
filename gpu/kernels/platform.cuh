// All that differs between GPUs, and all assembly.
#pragma once

#include <cuda_fp16.h>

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

// `dot_quad` adds to a sum the products of four codes, which are the bytes of a word, with four activations. Those are
// stored as `activation_code` gives them, and the sum comes out `dot_factor` times too large.

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 610

using ActivationCode = int8_t;
constexpr float dot_factor = 1;

MOE_DEVICE ActivationCode activation_code(int code, int /*column*/) {
    return static_cast<ActivationCode>(code);
}

template <bool CodesAreSigned>
MOE_DEVICE int dot_quad(uint32_t codes, const uint32_t* activations, int sum) {
    return __dp4a(static_cast<int>(codes), static_cast<int>(activations[0]), sum);
}

#else

// The P100 has no `__dp4a`. It multiplies 16 bits by 16 in one instruction, from either half of a register. A mask
// leaves bytes 1 and 3 of a word in such halves, 256 times too large, so the activations of bytes 0 and 2 are raised to
// match, and nothing needs a shift.

using ActivationCode = int16_t;
constexpr float dot_factor = 256;

MOE_DEVICE ActivationCode activation_code(int code, int column) {
    return static_cast<ActivationCode>(column % 2 == 0 ? 256 * code : code);
}

template <bool CodesAreSigned>
MOE_DEVICE int dot_quad(uint32_t codes, const uint32_t* activations, int sum) {
    uint32_t even = codes & 0x00ff00ffU;
    if constexpr (CodesAreSigned) {
        asm("prmt.b32 %0, %1, 0, 0xa280;" : "=r"(even) : "r"(codes));  // bytes 0 and 2, each with its sign
    }
    asm("{\n"
        ".reg .s16 c<4>, a<4>;\n"
        "mov.b32 {c0, c2}, %1;\n"
        "mov.b32 {c1, c3}, %2;\n"
        "mov.b32 {a0, a1}, %3;\n"
        "mov.b32 {a2, a3}, %4;\n"
        "mad.wide.s16 %0, c0, a0, %0;\n"
        "mad.wide.s16 %0, c1, a1, %0;\n"
        "mad.wide.s16 %0, c2, a2, %0;\n"
        "mad.wide.s16 %0, c3, a3, %0;\n"
        "}"
        : "+r"(sum)
        : "r"(even), "r"(codes & 0xff00ff00U), "r"(activations[0]), "r"(activations[1]));
    return sum;
}

#endif

/// The first architecture that has `multiply_tiles`.
constexpr int tensor_core_architecture = 80;

/// sums += A B on the tensor cores, for A of 16 x 16 halves and B of 16 x 8. With g = lane / 4 and t = lane % 4:
///
///   a[i]      row g + 8 (i % 2), columns 2t + 8 (i / 2) and the next
///   b[i]      column g, rows 2t + 8 i and the next
///   sums[i]   row g + 8 (i / 2), column 2t + i % 2
MOE_DEVICE void multiply_tiles(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

}  // namespace moe::gpu
