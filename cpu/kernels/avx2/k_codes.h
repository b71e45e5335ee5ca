// Readers of the codes of 256-value formats. The layouts are drawn in `core/formats`.
//
// A quad is four neighbouring codes, and a run is as many quads as can be summed in 16 bits, whatever the codes and
// inputs. A tile is read in parts that take the same instructions, since a whole one, unrolled, outgrows the cache of
// decoded instructions.
//
//   part_quads, run_quads      the lengths of a part and of a run
//   offset_codes               whether the codes stand 32 above their values
//   operator()(quad, half)     four unsigned codes in each lane, counting quads from the part's first
#pragma once

#include "core/formats/formats.h"
#include "cpu/kernels/avx2/lanes.h"

namespace moe::cpu::MOE_ISA {

constexpr int tile_quads = WideBlock::values / 4;
constexpr int quarter_quads = tile_quads / 4;

template <class Format>
class PartCodes;

/// `value` in each byte that has a bit set. `vpsignb` needs no shift, whose count would differ from part to part.
MOE_INLINE __m256i value_of_bit(__m256i bytes, ptrdiff_t number, char value) {
    static constexpr uint32_t bits[] = {0x01010101, 0x02020202, 0x04040404, 0x08080808,
                                        0x10101010, 0x20202020, 0x40404040, 0x80808080};
    const __m256i bit = broadcast_word(&bits[number]);
    return _mm256_sign_epi8(_mm256_sign_epi8(_mm256_set1_epi8(value), bit), bytes & bit);  // The top bit negates.
}

/// A part is a pair of groups, which share the bytes of eight words.
class NibbleCodes {
public:
    static constexpr bool offset_codes = false;
    static constexpr int part_quads = 16;

    MOE_INLINE NibbleCodes(const std::byte* tile, int first_word, ptrdiff_t part)
        : words_(in_register(tile + (first_word + part * 8) * tile_line_bytes)) {}

    MOE_INLINE __m256i operator()(int quad, int half) const {
        return load_field(words_, quad % 8, half, quad / 8 * 4, 0x0f);
    }

private:
    const std::byte* words_;
};

template <>
class PartCodes<Q4K> : public NibbleCodes {
public:
    static constexpr int run_quads = 8;  // 16 * 15 * 127 < 2^15

    MOE_INLINE PartCodes(const std::byte* tile, ptrdiff_t part) : NibbleCodes(tile, Q4K::first_code_word, part) {}
};

template <>
class PartCodes<Q5K> : public NibbleCodes {
public:
    static constexpr int run_quads = 4;  // 8 * 31 * 127 < 2^15

    MOE_INLINE PartCodes(const std::byte* tile, ptrdiff_t part)
        : NibbleCodes(tile, Q5K::first_code_word, part), tile_(tile), first_group_(2 * part) {}

    MOE_INLINE __m256i operator()(int quad, int half) const {
        return NibbleCodes::operator()(quad, half) |
               value_of_bit(load_word(tile_, Q5K::first_high_word + quad % 8, half), first_group_ + quad / 8, 16);
    }

private:
    const std::byte* tile_;
    ptrdiff_t first_group_;
};

/// A part is four stripes, which share eight words.
template <>
class PartCodes<Q2K> {
public:
    static constexpr int run_quads = 4;  // a whole group
    static constexpr bool offset_codes = false;
    static constexpr int part_quads = 32;

    MOE_INLINE PartCodes(const std::byte* tile, ptrdiff_t part)
        : words_(in_register(tile + (Q2K::first_code_word + part * 8) * tile_line_bytes)) {}

    MOE_INLINE __m256i operator()(int quad, int half) const {
        return load_field(words_, quad % 8, half, quad / 8 * 2, 0x03);
    }

private:
    const std::byte* words_;
};

/// Likewise. The codes are those of `Q3K::raised_codes`, which take the offsets of Q6_K.
template <>
class PartCodes<Q3K> {
public:
    static constexpr int run_quads = 4;
    static constexpr bool offset_codes = true;
    static constexpr int part_quads = 32;

    MOE_INLINE PartCodes(const std::byte* tile, ptrdiff_t part)
        : low_words_(in_register(tile + (Q3K::first_low_word + part * 8) * tile_line_bytes)),
          tile_(tile),
          first_stripe_(4 * part) {}

    MOE_INLINE __m256i operator()(int quad, int half) const {
        return load_field(low_words_, quad % 8, half, quad / 8 * 2 - 3, 0x18) |
               value_of_bit(load_word(tile_, quad % 8, half), first_stripe_ + quad / 8, 32);
    }

private:
    const std::byte* low_words_;
    const std::byte* tile_;
    ptrdiff_t first_stripe_;
};

/// A part is four stripes, which share their high words.
template <>
class PartCodes<Q6K> {
public:
    static constexpr int run_quads = 4;  // 8 * 32 * 127 < 2^15; the sum may wrap around on its way there
    static constexpr bool offset_codes = true;
    static constexpr int part_quads = 32;

    MOE_INLINE PartCodes(const std::byte* tile, ptrdiff_t part)
        : low_words_(in_register(tile + part * Q6K::low_word(part_quads) * tile_line_bytes)),
          high_words_(in_register(tile + (Q6K::first_high_word + part * 8) * tile_line_bytes)) {}

    MOE_INLINE __m256i operator()(int quad, int half) const {
        const int stripe = Q6K::stripe(quad);
        return load_field(low_words_, quad % 16, half, stripe / 2 * 4, 0x0f) |
               load_field(high_words_, quad % 8, half, stripe * 2 - 4, 0x30);
    }

private:
    const std::byte* low_words_;
    const std::byte* high_words_;
};

/// A tile's codes, read where they lie.
template <class Format>
struct PackedCodes {
    static constexpr int part_quads = PartCodes<Format>::part_quads;

    const std::byte* tile;

    MOE_INLINE PartCodes<Format> part(ptrdiff_t index) const { return {tile, index}; }
};

/// A tile's codes unpacked into the L1 cache, for when many tokens will read them.
class UnpackedCodes {
public:
    static constexpr int part_quads = quarter_quads;

    template <class Format>
    MOE_INLINE explicit UnpackedCodes(const PackedCodes<Format>& packed) {
        constexpr int quads = PackedCodes<Format>::part_quads;
        MOE_ROLLED
        for (ptrdiff_t index = 0; index < tile_quads / quads; ++index) {
            const PartCodes<Format> read = packed.part(index);
            auto* codes = in_register(codes_ + index * quads);
#pragma GCC unroll 32
            for (int step = 0; step < quads; ++step) {
                const int quad = step / (quads / 8) + step % (quads / 8) * 8;  // Those eight apart share a word.
                codes[quad][0] = read(quad, 0);
                codes[quad][1] = read(quad, 1);
            }
        }
    }

    MOE_INLINE auto part(ptrdiff_t index) const {
        return [codes = in_register(codes_ + index * part_quads)](int quad, int half) { return codes[quad][half]; };
    }

private:
    __m256i codes_[tile_quads][tile_halves];
};

}  // namespace moe::cpu::MOE_ISA
