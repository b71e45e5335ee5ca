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

/// From global memory that no running kernel writes. Unlike a plain load it is never split, and unlike `__ldg` the
/// compiler may share it.
MOE_DEVICE uint2 load_two_words(const void* address) {
    uint2 words;
    asm("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "l"(address));
    return words;
}

/// Starts a line of global memory on its way into the L2 cache.
MOE_DEVICE void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

/// Approximately 2 to a power. Results below the normal range are zero.
MOE_DEVICE float power_of_two(float exponent) {
    float power = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// The rest need `tensor_core_architecture`. For older GPUs they compile to nothing.

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
constexpr bool has_tensor_cores = true;
#define MOE_TENSOR_ASM(...) asm volatile(__VA_ARGS__)
#else
constexpr bool has_tensor_cores = false;
#define MOE_TENSOR_ASM(...)
#endif

/// sums += A B on the tensor cores, for A of 16 x 16 halves and B of 16 x 8. With g = lane / 4 and t = lane % 4:
///
///   a[i]      row g + 8 (i % 2), columns 2t + 8 (i / 2) and the next
///   b[i]      column g, rows 2t + 8 i and the next
///   sums[i]   row g + 8 (i / 2), column 2t + i % 2
MOE_DEVICE void multiply_tiles(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    MOE_TENSOR_ASM(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// The same for BF16.
MOE_DEVICE void multiply_bf16_tiles(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    MOE_TENSOR_ASM(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// dots = start + A B, for A of 16 x 32 signed bytes and B of 32 x 8. The dots lie as the sums above do, and:
///
///   a[i]      row g + 8 (i % 2), four columns from 4t + 16 (i / 2) on
///   b[i]      column g, four rows from 4t + 16 i on
MOE_DEVICE void multiply_codes(int (&dots)[4], const uint32_t (&a)[4], const uint32_t* b, int4 start) {
    MOE_TENSOR_ASM(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%10, %11, %12, %13};"
        : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(start.x), "r"(start.y), "r"(start.z),
          "r"(start.w));
}

/// The same for A of 16 x 16.
MOE_DEVICE void multiply_codes(int (&dots)[4], const uint32_t (&a)[2], const uint32_t* b, int4 start) {
    MOE_TENSOR_ASM(
        "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%7, %8, %9, %10};"
        : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(start.x), "r"(start.y), "r"(start.z), "r"(start.w));
}

/// Both rounded to BF16, the first in the low half.
MOE_DEVICE uint32_t pack_bf16(float first, float second) {
    uint32_t pair = 0;
    MOE_TENSOR_ASM("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

MOE_DEVICE uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Loads four matrices of 8 x 8 halves from shared memory. Lane 8i + r names the 16 bytes of row r of matrix i.
/// words[i] gets columns 2t and 2t + 1 of row g of that matrix.
MOE_DEVICE void load_matrices(uint32_t (&words)[4], const void* row) {
    MOE_TENSOR_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(row))
                   : "memory");
}

/// The same, but words[i] gets rows 2t and 2t + 1 of column g.
MOE_DEVICE void load_transposed_matrices(uint32_t (&words)[4], const void* row) {
    MOE_TENSOR_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(shared_address(row))
                   : "memory");
}

constexpr int copy_bytes = 16;

/// Starts to copy `copy_bytes` from global to shared memory, and goes on.
MOE_DEVICE void start_copy(void* target, const void* source) {
    MOE_TENSOR_ASM("cp.async.cg.shared.global [%0], [%1], 16;"
                   :
                   : "r"(shared_address(target)), "l"(__cvta_generic_to_global(source))
                   : "memory");
}

/// Waits for this thread's copies. Other threads see them after a barrier.
MOE_DEVICE void finish_copies() {
    MOE_TENSOR_ASM("cp.async.wait_all;" : : : "memory");
}

}  // namespace moe::gpu
