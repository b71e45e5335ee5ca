// The words of `core/formats/words.h`, for eight rows at once. With these, a format's own header is vector code.
#pragma once

#include "core/formats/words.h"
#include "cpu/kernels/avx2/lanes.h"

namespace moe::cpu::avx2 {

struct Words {
    Words() = default;
    MOE_INLINE Words(__m256i bits) : lanes(bits) {}
    MOE_INLINE Words(uint32_t each) : lanes(_mm256_set1_epi32(static_cast<int>(each))) {}

    friend MOE_INLINE Words operator&(Words left, Words right) { return left.lanes & right.lanes; }
    friend MOE_INLINE Words operator|(Words left, Words right) { return left.lanes | right.lanes; }
    friend MOE_INLINE Words operator^(Words left, Words right) { return left.lanes ^ right.lanes; }
    friend MOE_INLINE Words operator+(Words left, Words right) { return _mm256_add_epi32(left.lanes, right.lanes); }
    friend MOE_INLINE Words operator-(Words left, Words right) { return _mm256_sub_epi32(left.lanes, right.lanes); }
    friend MOE_INLINE Words operator<<(Words words, int bits) { return _mm256_slli_epi32(words.lanes, bits); }
    friend MOE_INLINE Words operator>>(Words words, int bits) { return _mm256_srli_epi32(words.lanes, bits); }

    __m256i lanes;
};

/// Remembers the fields as they lay, which is how the conversion to floats takes them.
struct HalfFields : Words {
    MOE_INLINE explicit HalfFields(__m128i fields) : Words(_mm256_cvtepu16_epi32(fields)), narrow(fields) {}

    __m128i narrow;
};

class TileIndices;

/// The blocks of half a tile.
template <class Format>
struct TileHalf {
    const std::byte* tile;
    int which;
    const TileIndices* indices;

    MOE_INLINE Words word(int index) const { return load_word(tile, index, which); }

    MOE_INLINE auto half() const {
        const std::byte* start = tile + tile_words<Format> * tile_line_bytes + which * 8 * (Format::block_bytes % 4);
        const auto* fields = reinterpret_cast<const __m128i*>(start);
        if constexpr (Format::block_bytes % 4 == 1) {
            return Words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(fields)));
        } else {
            return HalfFields(_mm_loadu_si128(fields));
        }
    }
};

MOE_INLINE __m256 float_of_half(Words words) {
    const __m256i low = (words & 0xffffU).lanes;
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

MOE_INLINE __m256 float_of_half(const HalfFields& fields) {
    return _mm256_cvtph_ps(fields.narrow);
}

MOE_INLINE __m256 float_of(Words words) {
    return _mm256_cvtepi32_ps(words.lanes);
}

MOE_INLINE __m256 float_from_bits(Words words) {
    return _mm256_castsi256_ps(words.lanes);
}

MOE_INLINE Words larger(Words left, Words right) {
    return _mm256_max_epi32(left.lanes, right.lanes);
}

MOE_INLINE Words bytes_of_bits(Words bits) {
    const __m256i each = _mm256_set1_epi32(0x08040201);
    return _mm256_cmpeq_epi8(spread_byte(bits.lanes, 0, 0) & each, each);
}

/// Remembers its table, so that raising it costs nothing.
struct LookedUp : Words {
    MOE_INLINE LookedUp(__m256i entries, __m256i choices)
        : Words(_mm256_shuffle_epi8(entries, choices)), table(entries), indices(choices) {}

    __m256i table;
    __m256i indices;
};

MOE_INLINE LookedUp look_up_bytes(Words indices, uint64_t first_eight, uint64_t last_eight) {
    const auto first = static_cast<int64_t>(first_eight);
    const auto last = static_cast<int64_t>(last_eight);
    return {_mm256_setr_epi64x(first, last, first, last), indices.lanes};
}

MOE_INLINE Words each_less(Words bytes, uint32_t amount) {
    return _mm256_sub_epi8(bytes.lanes, _mm256_set1_epi8(static_cast<char>(amount)));
}

MOE_INLINE Words each_more(Words bytes, int amount) {
    return _mm256_add_epi8(bytes.lanes, _mm256_set1_epi8(static_cast<char>(amount)));
}

MOE_INLINE Words each_more(const LookedUp& bytes, int amount) {
    return LookedUp(each_more(bytes.table, amount).lanes, bytes.indices);
}

/// Remembers its parts, since one token can take the signs for less than the codes can.
struct Signed : Words {
    MOE_INLINE Signed(Words magnitudes, Words tops)
        : Words(_mm256_sign_epi8(magnitudes.lanes, tops.lanes)), sizes(magnitudes.lanes), signs(tops.lanes) {}

    __m256i sizes;
    __m256i signs;
};

/// Each byte keeps its own bit of the signs, and an addition carries that to the top.
MOE_INLINE Octet<Signed> with_signs(const Octet<Words>& sizes, Words signs, int byte) {
    const Words spread = spread_byte(signs.lanes, byte, 0);
    return {{sizes.first, (spread & 0x08040201U) + 0x787c7e7fU}, {sizes.second, (spread & 0x80402010U) + 0x01406070U}};
}

/// All the fields of a word get their eighth bit at once, and the compiler shares that between the octets.
MOE_INLINE Octet<Signed> with_even_signs(const Octet<Words>& sizes, Words signs, int first_bit) {
    const bool has_four = first_bit % 7 == 0;
    const Words pairs = (signs & 0x3fffU) | (signs << 2 & 0x3fff0000U);
    const Words sevens = has_four ? pairs + (pairs & 0x3f803f80U) : signs >> 9 & 0x007f007fU;
    const Words eighths = look_up_bytes((sevens ^ sevens >> 4) & 0x0f0f0f0fU, 0x8000008000808000U, 0x0080800080000080U);
    return with_signs(sizes, sevens | eighths, has_four ? first_bit / 7 : first_bit / 16 * 2);
}

}  // namespace moe::cpu::avx2
