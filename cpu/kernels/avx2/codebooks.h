// The codebooks of the IQ formats, for eight rows at once.
//
// Gathers are slow on Broadwell, and so is moving a lane to a scalar register. So the indices come from memory, a word
// apart, and each entry is loaded into every lane and blended into its own.
#pragma once

#include "core/formats/codebooks.h"
#include "cpu/kernels/avx2/panels.h"
#include "cpu/kernels/avx2/row_words.h"

namespace moe::cpu::avx2 {

template <class Index>
MOE_INLINE Words entries_of(const uint32_t* table, const volatile Index* indices) {
    const auto entry = [&](int row) { return broadcast_word(table + indices[row * 4 / sizeof(Index)]); };
    const auto two = [&](int row) { return _mm256_blend_epi32(entry(row), entry(row + 1), 0xaa); };
    return _mm256_blend_epi32(_mm256_blend_epi32(two(0), two(2), 0xcc), _mm256_blend_epi32(two(4), two(6), 0xcc), 0xf0);
}

template <class Index>
MOE_INLINE Octet<Words> entries_of(const Octet<uint32_t>* table, const volatile Index* indices) {
    const auto entry = [&](int row) {
        return _mm256_broadcast_sd(reinterpret_cast<const double*>(table + indices[row * 4 / sizeof(Index)]));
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

/// The indices of a tile that are not whole bytes of it. They are all put together before the first is used. A kernel
/// that makes each index just before its look-up takes 1.5 to 1.9 times as long (measured on Zen 3).
class TileIndices {
public:
    /// Stands in for the blocks of half a tile. It notes the indices that a format looks up, and finds no entries.
    struct Recorder {
        MOE_INLINE Words word(int index) const { return load_word(tile, index, half); }

        template <class Book>
        MOE_INLINE auto note(int number, Words index) const {
            store_bytes(indices->of_rows_[number][half], index.lanes);
            return nothing<Book>();
        }

        template <class Book>
        MOE_INLINE static auto nothing() {
            return decltype(entries_of(codebook<Book>(), static_cast<uint32_t*>(nullptr))){};
        }

        const std::byte* tile;
        int half;
        TileIndices* indices;
    };

    template <class Format>
    MOE_INLINE TileIndices(Format /*format*/, const std::byte* tile) {
        if constexpr (requires { Format::octet(Recorder{}, 0, 0); }) {
            MOE_ROLLED
            for (int stripe = 0; stripe < step_stripes; ++stripe) {
                MOE_UNROLL
                for (int index = 0; index < tile_halves * stripe_octets; ++index) {
                    Format::octet(Recorder{tile, index / stripe_octets, this}, stripe, index % stripe_octets);
                }
            }
        }
    }

    MOE_INLINE const uint32_t* of_rows(ptrdiff_t number, int half) const { return of_rows_[number][half]; }

private:
    alignas(__m256i) uint32_t of_rows_[step_stripes * stripe_quads][tile_halves][8];
};

// The rest overloads `core/formats`, in pairs: for the recorder, and then for the blocks themselves.

template <class Book>
MOE_INLINE auto look_up(Book /*book*/, const TileIndices::Recorder& /*blocks*/, int /*word*/, int /*which*/) {
    return TileIndices::Recorder::nothing<Book>();
}

template <class Book, class Format>
MOE_INLINE auto look_up(Book /*book*/, const TileHalf<Format>& blocks, int word, int which) {
    const auto* line = reinterpret_cast<const uint8_t*>(blocks.tile) + ptrdiff_t{word} * tile_line_bytes;
    return entries_of(codebook<Book>(), line + blocks.which * sizeof(__m256i) + which);
}

template <class Book>
MOE_INLINE auto look_up(Book /*book*/, const TileIndices::Recorder& blocks, int word, const TopBits<Words>& tops,
                        int which) {
    const Words top = tops.word >> tops.first << 8 >> (which * tops.stride) & uint32_t{Codebook<Book>::size - 256};
    return blocks.note<Book>(4 * word + which, top | spread_byte(blocks.word(word).lanes, which, 0x80808000));
}

template <class Book, class Format>
MOE_INLINE auto look_up(Book /*book*/, const TileHalf<Format>& blocks, int word, const TopBits<Words>& /*tops*/,
                        int which) {
    return entries_of(codebook<Book>(), blocks.indices->of_rows(4 * word + which, blocks.which));
}

template <class Book>
MOE_INLINE auto look_up_halves(Book /*book*/, const TileIndices::Recorder& blocks, int first_word, int which) {
    const Words index = blocks.word(first_word + which / 2) >> (which % 2 * 16) & uint32_t{Codebook<Book>::size - 1};
    return blocks.note<Book>(2 * first_word + which, index);
}

template <class Book, class Format>
MOE_INLINE auto look_up_halves(Book /*book*/, const TileHalf<Format>& blocks, int first_word, int which) {
    return entries_of(codebook<Book>(), blocks.indices->of_rows(2 * first_word + which, blocks.which));
}

}  // namespace moe::cpu::avx2
