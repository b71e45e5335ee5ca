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

/// The entry that a byte picks, counting from a word of the block.
template <class Book, class Block>
MOE_HOST_DEVICE auto look_up(Book book, const Block& block, int first_word, int byte) {
    return look_up(book, field<8>(block, first_word, byte));
}

}  // namespace moe
