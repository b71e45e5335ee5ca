// The codebooks of the IQ formats, in the form that kernels read: a byte for each value.
#pragma once

#include <type_traits>

#include "core/formats/codebook_entries.h"
#include "core/formats/words.h"

namespace moe {

template <class Book>
struct Codebook {
    using Entry = std::conditional_t<Book::entry_values == 8, Octet<uint32_t>, uint32_t>;
    static constexpr int size = std::extent_v<decltype(Book::entries)>;

    MOE_HOST_DEVICE constexpr Codebook() {
        for (int index = 0; index < size; ++index) {
            if constexpr (Book::entry_values == 8) {
                entries[index] = {quad_of(Book::entries[index]), quad_of(Book::entries[index] >> 8)};
            } else {
                entries[index] = quad_of(Book::entries[index]);
            }
        }
    }

    Entry entries[size] = {};

private:
    static MOE_HOST_DEVICE constexpr uint32_t quad_of(uint32_t choices) {
        constexpr int bits = 16 / Book::entry_values;
        uint32_t quad = 0;
        for (int index = 0; index < 4; ++index) {
            quad |= static_cast<uint32_t>(Book::levels >> (choices >> (bits * index)) % (1U << bits) * 8 & 0xffU)
                    << (8 * index);
        }
        return quad;
    }
};

/// The table is made when the program is compiled, and lies in the memory of whichever side calls this.
template <class Book>
MOE_HOST_DEVICE const typename Codebook<Book>::Entry* codebook() {
    // Without the braces, nvcc drops the initializer and gives the device a table of zeros.
    static constexpr Codebook<Book> table{};
    return table.entries;
}

template <class Book>
MOE_HOST_DEVICE auto look_up(Book /*book*/, uint32_t index) {
    return codebook<Book>()[index];
}

// Indices come four at a time, since the AVX-512 kernels look all four up at once. `which` picks one of them.

/// The bytes of one word of a block.
template <class Book, class Block>
MOE_HOST_DEVICE auto look_up(Book book, const Block& block, int word, int which) {
    return look_up(book, field<8>(block, word, which));
}

/// Where the higher bits of four indices lie in a word.
template <class Word>
struct TopBits {
    Word word;
    int first;
    int stride;
};

template <class Word>
MOE_HOST_DEVICE TopBits<Word> top_bits(Word word, int first, int stride) {
    return {word, first, stride};
}

/// The same for a book of more than 256 entries.
template <class Book, class Block, class Word>
MOE_HOST_DEVICE auto look_up(Book book, const Block& block, int word, const TopBits<Word>& tops, int which) {
    const Word top = tops.word >> (which * tops.stride) >> tops.first & uint32_t{Codebook<Book>::size / 256 - 1};
    return look_up(book, field<8>(block, word, which) | top << 8);
}

/// The low bits of the halves of two words.
template <class Book, class Block>
MOE_HOST_DEVICE auto look_up_halves(Book book, const Block& block, int first_word, int which) {
    return look_up(book, block.word(first_word + which / 2) >> (which % 2 * 16) & uint32_t{Codebook<Book>::size - 1});
}

}  // namespace moe
