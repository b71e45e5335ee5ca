// Small steps that the AVX-512 kernels share. A 32-bit lane is a row, so a register holds one word of a whole tile.
#pragma once

#include "cpu/kernels/avx2/panels.h"

namespace moe::cpu::MOE_ISA {

/// Enough sums to keep two multipliers busy.
constexpr int line_tokens = 8;

MOE_INLINE __m512i broadcast_to_rows(const int8_t* four_bytes) {
    int32_t word = 0;
    std::memcpy(&word, four_bytes, sizeof word);
    return _mm512_set1_epi32(word);
}

// GCC spends an instruction on each broadcast and two moves on each sum, unless it is told exactly what to do. It
// works on a copy, because GCC keeps an array in memory once an element is an operand of `asm`.

/// In each lane, sum += four unsigned codes times four signed inputs.
MOE_INLINE void add_quad_product(__m512i& sum, __m512i codes, const int8_t* inputs) {
    __m512i copy = sum;
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(copy) : "v"(codes), "m"(*reinterpret_cast<const int8_t(*)[4]>(inputs)));
    sum = copy;
}

MOE_INLINE void add_quad_product(__m512i& sum, __m512i codes, __m512i inputs) {
    __m512i copy = sum;
    asm("vpdpbusd %2, %1, %0" : "+v"(copy) : "v"(codes), "v"(inputs));
    sum = copy;
}

/// The same for two signed numbers of 16 bits on each side.
MOE_INLINE void add_pair_product(__m512i& sum, __m512i codes, const int16_t* inputs) {
    __m512i copy = sum;
    asm("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(copy) : "v"(codes), "m"(*reinterpret_cast<const int16_t(*)[2]>(inputs)));
    sum = copy;
}

/// The sums and inputs of a group of tokens, in registers for one step.
template <class Block, int Tokens>
struct TokenGroup {
    MOE_INLINE TokenGroup(const Product& product, int first_token, int first_block, const PanelSums* all_sums) {
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            inputs[token] = reinterpret_cast<const Block*>(product.inputs[first_token + token]) + first_block;
            sums[token] = _mm512_load_ps(all_sums[first_token + token].halves);
        }
    }

    MOE_INLINE void store(PanelSums* own_sums) const {
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            _mm512_store_ps(own_sums[token].halves, sums[token]);
        }
    }

    const Block* inputs[Tokens];
    __m512 sums[Tokens];
};

/// Calls `accumulate(group of tokens, its first)` for all tokens, and keeps the sums.
template <class Block, class Accumulate>
MOE_INLINE void for_each_token_group(const Product& product, int first_block, PanelSums* sums,
                                     const Accumulate& accumulate) {
    for_each_group<line_tokens>(product.tokens, [&]<int Tokens>(int first) {
        TokenGroup<Block, Tokens> tokens(product, first, first_block, sums);
        accumulate(tokens, first);
        tokens.store(sums + first);
    });
}

}  // namespace moe::cpu::MOE_ISA
