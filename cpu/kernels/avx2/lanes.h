// Small steps that the AVX2 kernels share. A 32-bit lane is a row, so a register holds one word of half a tile.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "cpu/kernels/isa.h"

namespace moe::cpu::MOE_ISA {

constexpr int tile_halves = 2;

MOE_INLINE __m256i load_bytes(const void* bytes) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(bytes));
}

MOE_INLINE void store_bytes(void* bytes, __m256i vector) {
    _mm256_storeu_si256(static_cast<__m256i*>(bytes), vector);
}

/// The same four bytes in every lane.
MOE_INLINE __m256i broadcast_word(const void* bytes) {
    float word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return _mm256_castps_si256(_mm256_set1_ps(word));
}

MOE_INLINE __m256i load_word(const std::byte* tile, int word, int half) {
    return load_bytes(tile + word * tile_line_bytes + half * sizeof(__m256i));
}

/// The half-precision field that follows a tile's words.
template <class Format>
MOE_INLINE __m256 load_half_field(const std::byte* tile, int half) {
    return _mm256_cvtph_ps(
        _mm_loadu_si128(reinterpret_cast<const __m128i*>(tile + tile_words<Format> * tile_line_bytes) + half));
}

/// Shifts right, or left by a negative count, and keeps the bits of `mask` in each byte.
MOE_INLINE __m256i byte_field(__m256i bytes, int shift, char mask) {
    const __m256i shifted = shift < 0 ? _mm256_slli_epi16(bytes, -shift) : _mm256_srli_epi16(bytes, shift);
    return _mm256_and_si256(shifted, _mm256_set1_epi8(mask));
}

/// The same for a word in memory. A multiply shifts as well, and unlike a shift it can do its own loading.
MOE_INLINE __m256i load_field(const std::byte* tile, int word, int half, int shift, char mask) {
    const __m256i bytes = load_word(tile, word, half);
    return shift > 0 ? byte_field(_mm256_mulhi_epu16(bytes, _mm256_set1_epi16(1 << (16 - shift))), 0, mask)
                     : byte_field(bytes, shift, mask);
}

/// Copies one byte of each lane to the places that `pattern` marks with 0x00, and zeroes those marked 0x80.
MOE_INLINE __m256i spread_byte(__m256i words, int byte, uint32_t pattern) {
    const auto lane = [&](uint32_t index) { return static_cast<int>(pattern + (4 * index + byte) * 0x01010101U); };
    return _mm256_shuffle_epi8(
        words, _mm256_setr_epi32(lane(0), lane(1), lane(2), lane(3), lane(0), lane(1), lane(2), lane(3)));
}

/// Makes the compiler finish a value here. Left alone, it regroups long chains of additions and runs out of registers.
MOE_INLINE void settle(__m256i value) {
    asm volatile("" : : "x"(value));
}

/// Hides where a pointer came from, so that what it points to is reached by plain displacements.
template <class T>
MOE_INLINE T* in_register(T* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
}

/// Makes the compiler store what it has changed, and load again what it needs. Left alone, it spills copies of both.
MOE_INLINE void forget_memory() {
    asm volatile("" ::: "memory");
}

}  // namespace moe::cpu::MOE_ISA
