#include "core/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/formats/formats.h"

namespace moe {
namespace {

using FourWords = uint32_t __attribute__((vector_size(16)));

/// Moves four words of four rows. Written with vectors, because every weight passes through here at load.
MOE_HOST_DEVICE void transpose_square(const std::byte* source, size_t stride_bytes, std::byte* target) {
    std::array<FourWords, 4> in{};
    for (size_t row = 0; row < 4; ++row) {
        std::memcpy(&in[row], source + row * stride_bytes, sizeof(FourWords));
    }
    const FourWords front_01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
    const FourWords front_23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
    const FourWords back_01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
    const FourWords back_23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
    const std::array<FourWords, 4> out = {
        __builtin_shufflevector(front_01, front_23, 0, 1, 4, 5),
        __builtin_shufflevector(front_01, front_23, 2, 3, 6, 7),
        __builtin_shufflevector(back_01, back_23, 0, 1, 4, 5),
        __builtin_shufflevector(back_01, back_23, 2, 3, 6, 7),
    };
    for (size_t word = 0; word < 4; ++word) {
        std::memcpy(target + word * tile_line_bytes, &out[word], sizeof(FourWords));
    }
}

/// The system clears a new huge page all at once, so most of it has left the caches again by the time it is packed.
constexpr int target_lead_bytes = 4096;

template <int Bytes>
void prefetch_to_write(const std::byte* start) {
    for (int offset = 0; offset < Bytes; offset += tile_line_bytes) {
        __builtin_prefetch(start + offset, 1);
    }
}

template <class Format>
void pack_tile(const std::byte* blocks, size_t stride_bytes, int rows, std::byte* tile) {
    constexpr int words = tile_words<Format>;
    constexpr int half_bytes = Format::block_bytes % 4;
    const std::byte* first_word = blocks + (Format::half_first ? half_bytes : 0);
    if (rows < tile_rows) {
        std::memset(tile, 0, tile_bytes<Format>);
    }
    int word = 0;
    for (; rows == tile_rows && word + 4 <= words; word += 4) {
        for (int row = 0; row < tile_rows; row += 4) {
            transpose_square(first_word + row * stride_bytes + word * 4, stride_bytes,
                             tile + word * tile_line_bytes + row * 4);
        }
    }
    for (; word < words; ++word) {
        for (int row = 0; row < rows; ++row) {
            std::memcpy(tile + word * tile_line_bytes + row * 4, first_word + row * stride_bytes + word * 4, 4);
        }
    }
    if constexpr (half_bytes != 0) {
        const std::byte* half = blocks + (Format::half_first ? 0 : words * 4);
        for (int row = 0; row < rows; ++row) {
            std::memcpy(tile + words * tile_line_bytes + row * half_bytes, half + row * stride_bytes, half_bytes);
        }
    }
}

template <class Format>
void unpack_block(const TileRow<Format>& source, std::byte* block) {
    constexpr int half_bytes = Format::block_bytes % 4;
    for (int index = 0; index < tile_words<Format>; ++index) {
        const uint32_t word = source.word(index);
        std::memcpy(block + (Format::half_first ? half_bytes : 0) + index * 4, &word, 4);
    }
    if constexpr (half_bytes != 0) {
        const uint16_t half = source.half();
        std::memcpy(block + (Format::half_first ? 0 : tile_words<Format> * 4), &half, half_bytes);
    }
}

}  // namespace

size_t packed_bytes(WeightType type, int rows, int columns) {
    return round_up<size_t>(rows, tile_rows) * row_bytes(type, columns);
}

void pack(WeightType type, const std::byte* source, size_t source_stride_bytes, int rows, int columns,
          std::byte* tiles) {
    with_format(type, [&]<class Format>(Format) {
        for (int row = 0; row < rows; row += tile_rows) {
            for (int block = 0; block < columns / Format::block_values; ++block) {
                prefetch_to_write<tile_bytes<Format>>(tiles + target_lead_bytes);
                pack_tile<Format>(source + row * source_stride_bytes + block * Format::block_bytes, source_stride_bytes,
                                  std::min(tile_rows, rows - row), tiles);
                tiles += tile_bytes<Format>;
            }
        }
    });
}

void unpack(const Matrix& matrix, std::byte* target, size_t target_stride_bytes) {
    with_format(matrix.type, [&]<class Format>(Format) {
        const int blocks = matrix.columns / Format::block_values;
        for (int row = 0; row < matrix.rows; ++row) {
            for (int block = 0; block < blocks; ++block) {
                unpack_block(tile_row<Format>(matrix.tiles, blocks, row, block),
                             target + row * target_stride_bytes + block * Format::block_bytes);
            }
        }
    });
}

void unpack_row(const Matrix& matrix, int row, float* values) {
    with_format(matrix.type, [&]<class Format>(Format) {
        const int blocks = matrix.columns / Format::block_values;
        for (int block = 0; block < blocks; ++block) {
            const auto source = tile_row<Format>(matrix.tiles, blocks, row, block);
            for (int index = 0; index < Format::block_values; ++index) {
                *values++ = unpack_value<Format>(source, index);
            }
        }
    });
}

}  // namespace moe
