// The codebooks of the IQ formats, for all 16 rows of a tile at once.
//
// Nothing is gathered. A book has 16 bits for each entry, and is searched in registers: a permutation chooses within
// 128 bytes, and the higher bits of the index choose among those results. Only then is an entry widened to bytes.
// With VBMI one search serves four indices of each row, and without it two. The compiler shares it between them.
#pragma once

#include <bit>

#include "cpu/kernels/avx512/row_words.h"

namespace moe::cpu::MOE_ISA {

/// The same 32 bits in every lane of a pair, with `step` added to each byte of the second.
MOE_INLINE __m512i for_both_lanes(uint32_t pattern, uint32_t step) {
    return _mm512_set1_epi64(static_cast<int64_t>(pattern | uint64_t{pattern + step * 0x01010101U} << 32));
}

/// Four indices of each row.
struct Indices {
    Words low_bytes;
    TopBits<Words> tops;
};

#ifdef __AVX512VBMI__

/// Each byte of `places` names a bit of its own lane.
MOE_INLINE __mmask64 bits_at(Words words, uint32_t places) {
    return _mm512_bitshuffle_epi64_mask(words.lanes, for_both_lanes(places, 32));
}

/// Likewise the eight bits from there on.
MOE_INLINE Words bytes_at(Words words, uint32_t places) {
    return _mm512_multishift_epi64_epi8(for_both_lanes(places, 32), words.lanes);
}

/// The low bytes of a book's entries, and their high bytes.
template <class Book>
struct BookPlanes {
    constexpr BookPlanes() {
        for (int index = 0; index < Codebook<Book>::size; ++index) {
            bytes[0][index] = Book::entries[index] & 0xffU;
            bytes[1][index] = Book::entries[index] >> 8;
        }
    }

    alignas(tile_line_bytes) uint8_t bytes[2][Codebook<Book>::size] = {};
};

template <int Count>
MOE_INLINE __m512i search(const uint8_t* bytes, const Indices& indices) {
    if constexpr (Count == 128) {
        return _mm512_permutex2var_epi8(_mm512_load_si512(bytes), indices.low_bytes.lanes,
                                        _mm512_load_si512(bytes + 64));
    } else {
        const uint32_t places =
            (indices.tops.first + std::countr_zero(Count / 512U)) * 0x01010101U + indices.tops.stride * 0x03020100U;
        const __mmask64 is_late =
            Count == 256 ? _mm512_movepi8_mask(indices.low_bytes.lanes) : bits_at(indices.tops.word, places);
        return _mm512_mask_blend_epi8(is_late, search<Count / 2>(bytes, indices),
                                      search<Count / 2>(bytes + Count / 2, indices));
    }
}

/// Each byte picks a level by its low bits. The table repeats, so that the others do not count.
template <class Book>
MOE_INLINE Words levels_of(Words choices) {
    constexpr uint64_t levels = Book::entry_values == 4 ? Book::levels : Book::levels * 0x100000001U;
    return _mm512_permutexvar_epi8(choices.lanes, _mm512_set1_epi64(levels));
}

template <class Book>
MOE_INLINE auto look_up(const Indices& indices, int which) {
    static constexpr BookPlanes<Book> planes;
    const Words low = search<Codebook<Book>::size>(planes.bytes[0], indices);
    const Words high = search<Codebook<Book>::size>(planes.bytes[1], indices);
    if constexpr (Book::entry_values == 4) {
        constexpr __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaaU;
        const Words entries = which % 2 == 0 ? _mm512_mask_blend_epi8(odd_bytes, low.lanes, (high << 8).lanes)
                                             : _mm512_mask_blend_epi8(odd_bytes, (low >> 8).lanes, high.lanes);
        return levels_of<Book>(bytes_at(entries, 0x0c080400U + which / 2 * 0x10101010U));
    } else {
        const uint32_t places = 0x06040200U + which * 0x08080808U;
        return octet_of(levels_of<Book>(bytes_at(low, places)), levels_of<Book>(bytes_at(high, places)));
    }
}

MOE_INLINE __mmask64 sign_flags(Words signs, int byte, int first_bit) {
    return bits_at(signs, 0x03020100U + (8 * byte + first_bit) * 0x01010101U);
}

/// Each byte of `places` names the first of seven bits, which get an eighth.
MOE_INLINE Words even_bytes(Words signs, uint32_t places) {
    return _mm512_gf2p8affine_epi64_epi8(bytes_at(signs, places).lanes, _mm512_set1_epi64(0x010204081020407f), 0);
}

MOE_INLINE Words four_even_signs(Words signs) {
    return even_bytes(signs, 0x150e0700U);
}

MOE_INLINE Words two_even_signs(Words signs) {
    return even_bytes(signs, 0x00190009U);
}

#else

/// For the indices in the even bytes, or in the odd ones.
template <int Count>
MOE_INLINE __m512i search(const uint16_t* entries, const Indices& indices, int odd) {
    const __m512i low = (indices.low_bytes >> (8 * odd)).lanes;
    if constexpr (Count == 64) {
        return _mm512_permutex2var_epi16(_mm512_loadu_si512(entries), low, _mm512_loadu_si512(entries + 32));
    } else {
        const auto [tops, first, stride] = indices.tops;
        const uint32_t top_bit = Count / 512U << (odd * stride);
        const __mmask32 is_late =
            Count <= 256  ? _mm512_test_epi16_mask(low, _mm512_set1_epi16(Count / 2))
            : stride == 8 ? _mm512_test_epi16_mask(tops.lanes, _mm512_set1_epi16(static_cast<int16_t>(top_bit)))
                          : _mm512_test_epi16_mask(rearranged(tops >> first, 0x01000100U).lanes,
                                                   Words(top_bit | top_bit << (2 * stride + 16)).lanes);
        return _mm512_mask_blend_epi16(is_late, search<Count / 2>(entries, indices, odd),
                                       search<Count / 2>(entries + Count / 2, indices, odd));
    }
}

template <class Book>
MOE_INLINE auto look_up(const Indices& indices, int which) {
    const Words entries = search<Codebook<Book>::size>(Book::entries, indices, which % 2);
    const uint32_t first_byte = which / 2 * 2;
    if constexpr (Book::entry_values == 4) {
        const Words apart = rearranged(entries, 0x80018000U + first_byte * 0x00010001U);
        return look_up_bytes((apart | apart << 4) & 0x0f0f0f0fU, Book::levels, 0);
    } else {
        const auto quad = [&](uint32_t byte) __attribute__((always_inline)) {
            const Words nibbles =
                _mm512_srlv_epi16(rearranged(entries, byte * 0x01010101U).lanes, Words(4U << 16).lanes);
            // An odd byte holds four times its choice.
            return look_up_bytes(nibbles & 0x0c030c03U, Book::levels | (Book::levels >> 8 & 0xffU) << 32,
                                 Book::levels >> 16);
        };
        return octet_of(quad(first_byte), quad(first_byte + 1));
    }
}

MOE_INLINE __mmask64 sign_flags(Words signs, int byte, int first_bit) {
    return flags_of(signs, byte, first_bit);
}

MOE_INLINE Words with_eighths(Words sevens) {
    return sevens | look_up_bytes((sevens ^ sevens >> 4) & 0x0f0f0f0fU, 0x8000008000808000U, 0x0080800080000080U);
}

MOE_INLINE Words four_even_signs(Words signs) {
    const Words pairs = (signs & 0x3fffU) | (signs << 2 & 0x3fff0000U);
    return with_eighths(pairs + (pairs & 0x3f803f80U));
}

MOE_INLINE Words two_even_signs(Words signs) {
    return with_eighths(_mm512_srli_epi16(signs.lanes, 9));
}

#endif

// The rest overloads `core/formats`.

template <class Book, class Format>
MOE_INLINE auto look_up(Book /*book*/, const WholeTile<Format>& blocks, int word, int which) {
    return look_up<Book>({blocks.word(word), {0U, 0, 0}}, which);
}

template <class Book, class Format>
MOE_INLINE auto look_up(Book /*book*/, const WholeTile<Format>& blocks, int word, const TopBits<Words>& tops,
                        int which) {
    return look_up<Book>({blocks.word(word), tops}, which);
}

/// The second word's indices go between the first one's.
template <class Book, class Format>
MOE_INLINE auto look_up_halves(Book /*book*/, const WholeTile<Format>& blocks, int first_word, int which) {
    constexpr __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaaU;
    const Words first = blocks.word(first_word), second = blocks.word(first_word + 1);
    const Words lows = _mm512_mask_blend_epi8(odd_bytes, first.lanes, (second << 8).lanes);
    const Words highs = _mm512_mask_blend_epi8(odd_bytes, (first >> 8).lanes, second.lanes);
    return look_up<Book>({lows, {highs, 0, 8}}, which % 2 * 2 + which / 2);
}

MOE_INLINE Words negated_where(__mmask64 flags, Words bytes) {
    return _mm512_mask_sub_epi8(bytes.lanes, flags, _mm512_setzero_si512(), bytes.lanes);
}

/// Remembers its parts, since one token can take the signs for less than the codes can.
struct Signed : Words {
    MOE_INLINE Signed(Words magnitudes, __mmask64 flags)
        : Words(negated_where(flags, magnitudes)), sizes(magnitudes.lanes), is_negative(flags) {}

    __m512i sizes;
    __mmask64 is_negative;
};

MOE_INLINE Words each_more(const Signed& codes, int amount) {
    const __m512i rise = _mm512_set1_epi8(static_cast<char>(amount));
    return _mm512_mask_sub_epi8(_mm512_add_epi8(rise, codes.sizes), codes.is_negative, rise, codes.sizes);
}

MOE_INLINE Octet<Signed> with_signs(const Octet<Words>& sizes, Words signs, int byte) {
    return {{sizes.first, sign_flags(signs, byte, 0)}, {sizes.second, sign_flags(signs, byte, 4)}};
}

MOE_INLINE Octet<Signed> with_even_signs(const Octet<Words>& sizes, Words signs, int first_bit) {
    return first_bit % 7 == 0 ? with_signs(sizes, four_even_signs(signs), first_bit / 7)
                              : with_signs(sizes, two_even_signs(signs), first_bit / 16 * 2);
}

}  // namespace moe::cpu::MOE_ISA
