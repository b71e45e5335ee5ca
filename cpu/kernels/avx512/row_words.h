// The words of `core/formats/words.h`, for all 16 rows of a tile at once.
#pragma once

#include "core/formats/codebooks.h"
#include "cpu/kernels/avx512/lines.h"

namespace moe::cpu::MOE_ISA {

struct Words {
    Words() = default;
    MOE_INLINE Words(__m512i bits) : lanes(bits) {}
    MOE_INLINE Words(uint32_t each) : lanes(_mm512_set1_epi32(static_cast<int>(each))) {}

    friend MOE_INLINE Words operator&(Words left, Words right) { return left.lanes & right.lanes; }
    friend MOE_INLINE Words operator|(Words left, Words right) { return left.lanes | right.lanes; }
    friend MOE_INLINE Words operator^(Words left, Words right) { return left.lanes ^ right.lanes; }
    friend MOE_INLINE Words operator+(Words left, Words right) { return _mm512_add_epi32(left.lanes, right.lanes); }
    friend MOE_INLINE Words operator-(Words left, Words right) { return _mm512_sub_epi32(left.lanes, right.lanes); }
    friend MOE_INLINE Words operator<<(Words words, int bits) { return _mm512_slli_epi32(words.lanes, bits); }
    friend MOE_INLINE Words operator>>(Words words, int bits) { return _mm512_srli_epi32(words.lanes, bits); }

    __m512i lanes;
};

/// The blocks of a tile.
template <class Format>
struct WholeTile {
    const std::byte* tile;

    MOE_INLINE Words word(int index) const { return _mm512_loadu_si512(tile + index * tile_line_bytes); }

    MOE_INLINE Words half() const {
        const std::byte* start = tile + tile_words<Format> * tile_line_bytes;
        if constexpr (Format::block_bytes % 4 == 1) {
            return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(start)));
        } else {
            return _mm512_cvtepu16_epi32(load_bytes(start));
        }
    }
};

MOE_INLINE __m512 float_of_half(Words words) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words.lanes));
}

MOE_INLINE __m512 float_of(Words words) {
    return _mm512_cvtepi32_ps(words.lanes);
}

MOE_INLINE __m512 float_from_bits(Words words) {
    return _mm512_castsi512_ps(words.lanes);
}

MOE_INLINE Words larger(Words left, Words right) {
    return _mm512_max_epi32(left.lanes, right.lanes);
}

MOE_INLINE Words each_more(Words bytes, int amount) {
    return _mm512_add_epi8(bytes.lanes, _mm512_set1_epi8(static_cast<char>(amount)));
}

MOE_INLINE Words each_less(Words bytes, uint32_t amount) {
    return each_more(bytes, -static_cast<int>(amount));
}

/// Each byte of `pattern` is the number of the lane's byte that goes to its place, or 0x80 for zero.
MOE_INLINE Words rearranged(Words words, uint32_t pattern) {
    const Words starts = _mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0);
    return _mm512_shuffle_epi8(words.lanes, (starts + pattern).lanes);
}

/// For each of four bits in a lane's byte, whether it is set.
MOE_INLINE __mmask64 flags_of(Words words, int byte, int first_bit) {
    return _mm512_test_epi8_mask(rearranged(words, byte * 0x01010101U).lanes, Words(0x08040201U << first_bit).lanes);
}

MOE_INLINE Words bytes_of_bits(Words bits) {
    return _mm512_movm_epi8(flags_of(bits, 0, 0));
}

MOE_INLINE Words look_up_bytes(Words indices, uint64_t first_eight, uint64_t last_eight) {
    const auto first = static_cast<int64_t>(first_eight);
    const auto last = static_cast<int64_t>(last_eight);
    return _mm512_shuffle_epi8(_mm512_set4_epi64(last, first, last, first), indices.lanes);
}

}  // namespace moe::cpu::MOE_ISA
