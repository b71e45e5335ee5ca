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

/// Byte i is bit i. Higher bits than the fourth do not count.
MOE_HOST_DEVICE uint32_t spread_bits(uint32_t bits) {
    return (bits & 15U) * 0x00204081U & 0x01010101U;
}

/// The same with 0xff for 1.
MOE_HOST_DEVICE uint32_t bytes_of_bits(uint32_t bits) {
    return spread_bits(bits) * 0xffU;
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

/// Negates the four codes, none of which is zero, whose bits are set.
MOE_HOST_DEVICE uint32_t negated(uint32_t sizes, uint32_t signs) {
    const uint32_t ones = spread_bits(signs);
    return (sizes ^ ones * 0xffU) + ones;
}

/// The same for eight codes, by byte number `byte` of `signs`.
MOE_HOST_DEVICE Octet<uint32_t> with_signs(const Octet<uint32_t>& sizes, uint32_t signs, int byte) {
    return {negated(sizes.first, signs >> (8 * byte)), negated(sizes.second, signs >> (8 * byte) >> 4)};
}

/// The same with seven signs from `first_bit` on, and an eighth that makes an even number of codes negative.
MOE_HOST_DEVICE Octet<uint32_t> with_even_signs(const Octet<uint32_t>& sizes, uint32_t signs, int first_bit) {
    const uint32_t seven = signs >> first_bit & 0x7fU;
#ifdef __CUDA_ARCH__
    const uint32_t negatives = __popc(seven);
#else
    const uint32_t negatives = __builtin_popcount(seven);
#endif
    return {negated(sizes.first, seven), negated(sizes.second, (seven >> 4) + (negatives << 3))};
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
