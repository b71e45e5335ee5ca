// What the quantised formats are written in. A word is a `uint32_t` here. The x86 kernels overload these functions
// for a word of many rows, and so run the same headers as vector code.
#pragma once

#include "core/host_device.h"
#include "core/weight_type.h"

namespace moe {

enum class Codes { centred, above_minimum };

template <int BlockValues, int BlockBytes, int GroupValues, int PeakCode, Codes Kind = Codes::centred>
struct QuantisedFormat {
    static constexpr int block_values = BlockValues;
    static constexpr int block_bytes = BlockBytes;
    static constexpr bool quantised = true;
    static constexpr bool half_first = BlockBytes % 4 != 0;
    static constexpr int group_values = GroupValues;
    static constexpr int peak_code = PeakCode;
    static constexpr bool has_minimum = Kind == Codes::above_minimum;
};

/// Of the low 16 bits.
MOE_HOST_DEVICE float float_of_half(uint32_t word) {
    return half_to_float(static_cast<uint16_t>(word));
}

/// Of a signed number.
MOE_HOST_DEVICE float float_of(uint32_t word) {
    return static_cast<float>(static_cast<int32_t>(word));
}

/// Of two signed numbers.
MOE_HOST_DEVICE uint32_t larger(uint32_t left, uint32_t right) {
    return static_cast<int32_t>(left) > static_cast<int32_t>(right) ? left : right;
}

/// Byte i is 0xff where bit i is set, and else 0. Higher bits than the fourth do not count.
MOE_HOST_DEVICE uint32_t bytes_of_bits(uint32_t bits) {
    return ((bits & 15U) * 0x00204081U & 0x01010101U) * 0xffU;
}

/// Each of the low four nibbles of `choices` picks one of the eight bytes, by a number below 8.
MOE_HOST_DEVICE uint32_t pick_bytes(uint64_t bytes, uint32_t choices) {
#ifdef __CUDA_ARCH__
    return __byte_perm(static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32), choices);
#else
    uint32_t picked = 0;
    for (int index = 0; index < 4; ++index) {
        picked |= static_cast<uint32_t>(bytes >> (choices >> (4 * index) & 7U) * 8 & 0xffU) << (8 * index);
    }
    return picked;
#endif
}

/// Replaces each byte, which is below 16, by that byte of the two tables together.
MOE_HOST_DEVICE uint32_t look_up_bytes(uint32_t indices, uint64_t first_eight, uint64_t last_eight) {
    const uint32_t pairs = (indices | indices >> 4) & 0x00770077U;
    const uint32_t choices = pairs | pairs >> 8;
    const uint32_t is_late = (indices >> 3 & 0x01010101U) * 0xffU;
    return (pick_bytes(first_eight, choices) & ~is_late) | (pick_bytes(last_eight, choices) & is_late);
}

/// Eight codes.
template <class Word>
struct alignas(alignof(Word) < 8 ? 8 : alignof(Word)) Octet {
    Word first;
    Word second;
};

template <class Word>
MOE_HOST_DEVICE Octet<Word> octet_of(Word first, Word second) {
    return {first, second};
}

/// Negates the codes, none of which is zero, whose bits are set in byte number `byte` of `signs`.
MOE_HOST_DEVICE Octet<uint32_t> with_signs(const Octet<uint32_t>& sizes, uint32_t signs, int byte) {
    const uint32_t first = bytes_of_bits(signs >> (8 * byte));
    const uint32_t second = bytes_of_bits(signs >> (8 * byte + 4));
    return {(sizes.first ^ first) + (first & 0x01010101U), (sizes.second ^ second) + (second & 0x01010101U)};
}

/// Gives each byte of seven bits an eighth, that makes an even number of them set.
MOE_HOST_DEVICE uint32_t even_signs(uint32_t sevens) {
    const uint32_t four = sevens ^ sevens << 4;
    const uint32_t two = four ^ four << 2;
    return sevens | ((two ^ two << 1) & 0x80808080U);
}

// The rest serve any kind of word.

/// Number `index` of the fields that fill a block from `first_word` on.
template <int Bits, class Block>
MOE_HOST_DEVICE auto field(const Block& block, int first_word, int index) {
    constexpr int in_a_word = 32 / Bits;
    return block.word(first_word + index / in_a_word) >> (index % in_a_word * Bits) & ((1U << Bits) - 1);
}

/// Four codes of groups that each fill four words: code i in the low nibble of byte i, and code i + 16 in the high.
template <class Block>
MOE_HOST_DEVICE auto nibbles(const Block& block, int first_word, int quad) {
    return block.word(first_word + quad / 8 * 4 + quad % 4) >> (quad % 8 / 4 * 4) & 0x0f0f0f0fU;
}

/// Takes `amount` from each byte, none of which is 128 or more above it, with no borrow between them.
template <class Word>
MOE_HOST_DEVICE Word each_less(Word bytes, uint32_t amount) {
    return (bytes + (0x80U - amount) * 0x01010101U) ^ 0x80808080U;
}

/// Four fields of seven bits, each in a byte of its own.
template <class Word>
MOE_HOST_DEVICE Word spread_sevens(Word bits) {
    const Word pairs = (bits & 0x3fffU) | (bits << 2 & 0x3fff0000U);
    return pairs + (pairs & 0x3f803f80U);
}

/// For a format whose codebook gives eight codes at a time. `octet(block, stripe, index)` has one of the four octets
/// in a stripe of 32 values.
template <class Format, class Block>
MOE_HOST_DEVICE auto half_of_octet(const Block& block, int quad) {
    const auto both = Format::octet(block, quad / 8, quad / 2 % 4);
    return quad % 2 == 0 ? both.first : both.second;
}

/// The other way round, for any format.
template <class Format, class Block>
MOE_HOST_DEVICE auto read_octet(const Block& block, int stripe, int index) {
    if constexpr (requires { Format::octet(block, 0, 0); }) {
        return Format::octet(block, stripe, index);
    } else {  // With `|` the compiler sees which parts of an index the whole stripe shares. With `+` it does not.
        return octet_of(Format::codes(block, stripe * 8 | 2 * index),
                        Format::codes(block, stripe * 8 | (2 * index + 1)));
    }
}

}  // namespace moe
