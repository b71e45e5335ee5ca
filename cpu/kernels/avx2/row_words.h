// The words of `core/formats/words.h`, for eight rows at once. With these, a format's own header is vector code.
#pragma once

#include "cpu/kernels/avx2/lanes.h"
#include "libmoe/core/formats/words.h"

namespace moe::cpu::avx2 {

struct Words {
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

/// The blocks of half a tile.
template <class Format>
struct TileHalf {
    const std::byte* tile;
    int which;

    MOE_INLINE Words word(int index) const { return load_word(tile, index, which); }

    MOE_INLINE Words half() const {
        const std::byte* start = tile + tile_words<Format> * tile_line_bytes + which * 8 * (Format::block_bytes % 4);
        const auto* fields = reinterpret_cast<const __m128i*>(start);
        return Format::block_bytes % 4 == 1 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64(fields))
                                            : _mm256_cvtepu16_epi32(_mm_loadu_si128(fields));
    }
};

MOE_INLINE __m256 float_of_half(Words words) {
    const __m256i low = (words & 0xffffU).lanes;
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

MOE_INLINE __m256 float_of(Words words) {
    return _mm256_cvtepi32_ps(words.lanes);
}

MOE_INLINE __m256 float_from_bits(Words words) {
    return _mm256_castsi256_ps(words.lanes);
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

/// Byte i of `chosen` picks the bit of the low byte of `bits` that signs byte i. The addends carry it to the top.
MOE_INLINE Words signed_by(Words bytes, Words bits, uint32_t chosen, uint32_t addends) {
    return _mm256_sign_epi8(bytes.lanes, ((Words(spread_byte(bits.lanes, 0, 0)) & chosen) + addends).lanes);
}

MOE_INLINE Words with_signs(Words bytes, Words bits) {
    return signed_by(bytes, bits, 0x08040201, 0x787c7e7f);
}

MOE_INLINE Octet<Words> with_signs(const Octet<Words>& bytes, Words bits) {
    return {with_signs(bytes.first, bits), signed_by(bytes.second, bits, 0x80402010, 0x01406070)};
}

/// Only the low byte is right, which is all that signs need.
MOE_INLINE Words even_signs(Words bits) {
    return bits ^ look_up_bytes((bits ^ bits >> 4) & 0x0f0f0f0fU, 0x8000008000808000U, 0x0080800080000080U);
}

/// Gathers are slow on Broadwell, and so is moving a lane to a scalar register. So the indices go through memory, and
/// each entry is loaded into every lane and blended into its own.
class StoredIndices {
public:
    MOE_INLINE explicit StoredIndices(Words indices) {
        store_bytes(of_row_, indices.lanes);
        asm("" : "+m"(of_row_));
    }

    MOE_INLINE uint32_t operator[](int row) const { return of_row_[row]; }

private:
    alignas(32) uint32_t of_row_[8];
};

MOE_INLINE Words look_up(const uint32_t* table, Words indices) {
    const StoredIndices index(indices);
    const auto two = [&](int row) {
        return _mm256_blend_epi32(broadcast_word(table + index[row]), broadcast_word(table + index[row + 1]), 0xaa);
    };
    return _mm256_blend_epi32(_mm256_blend_epi32(two(0), two(2), 0xcc), _mm256_blend_epi32(two(4), two(6), 0xcc), 0xf0);
}

MOE_INLINE Octet<Words> look_up(const Octet<uint32_t>* table, Words indices) {
    const StoredIndices index(indices);
    const auto entry = [&](int row) {
        return _mm256_broadcast_sd(reinterpret_cast<const double*>(table + index[row]));
    };
    const auto four = [&](int row) {
        return _mm256_castpd_ps(_mm256_blend_pd(_mm256_blend_pd(entry(row), entry(row + 1), 0xa),
                                                _mm256_blend_pd(entry(row + 4), entry(row + 5), 0xa), 0xc));
    };
    const __m256 outer = four(0);
    const __m256 inner = four(2);
    return {_mm256_castps_si256(_mm256_shuffle_ps(outer, inner, _MM_SHUFFLE(2, 0, 2, 0))),
            _mm256_castps_si256(_mm256_shuffle_ps(outer, inner, _MM_SHUFFLE(3, 1, 3, 1)))};
}

}  // namespace moe::cpu::avx2
