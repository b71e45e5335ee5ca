// The packed layout of weights, which the CPU and GPU kernels both read.
//
// A matrix is cut into panels of 16 rows, and a panel into tiles one block wide. Tiles follow each other along a
// panel, and panels follow each other down the matrix. Inside a tile the 16 blocks are interleaved by 32-bit words:
//
//            row 0    row 1          row 15
//          +--------+--------+-----+--------+
//   word 0 |  4 B   |  4 B   | ... |  4 B   |   64 bytes: one cache line, two AVX2 registers
//   word 1 |  4 B   |  4 B   | ... |  4 B   |
//     ...  +----+---++----+--+-+---++-------+
//   half   | 2 B| 2 B| ... 16 times |           only when the block has two bytes left over, or one
//          +----+----+--------------+
//
// So a vector lane is a row, sums never cross lanes, and the bits of a block stay as GGUF has them. Nothing grows,
// except that zero rows fill the last panel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/host_device.h"

namespace moe {

constexpr int tile_rows = 16;
constexpr int tile_line_bytes = tile_rows * 4;

template <class Format>
constexpr int tile_bytes = (tile_rows * Format::block_bytes);

template <class Format>
constexpr int tile_words = Format::block_bytes / 4;

/// One row's block inside a tile.
template <class Format>
struct TileRow {
    const std::byte* tile;
    int row;

    MOE_HOST_DEVICE uint32_t word(int index) const {
        return reinterpret_cast<const uint32_t*>(tile)[index * tile_rows + row];
    }
    MOE_HOST_DEVICE uint16_t half() const {
        using Half = std::conditional_t<Format::block_bytes % 4 == 1, uint8_t, uint16_t>;
        return reinterpret_cast<const Half*>(tile + tile_words<Format> * tile_line_bytes)[row];
    }
};

template <class Format>
struct TileRowWriter {
    std::byte* tile;
    int row;

    MOE_HOST_DEVICE uint32_t& word(int index) const {
        return reinterpret_cast<uint32_t*>(tile)[index * tile_rows + row];
    }
    MOE_HOST_DEVICE uint16_t& half() const {
        return reinterpret_cast<uint16_t*>(tile + tile_words<Format> * tile_line_bytes)[row];
    }
};

/// Block number `block` of row `row`, in a packed matrix whose rows have `row_blocks` blocks.
template <class Format>
MOE_HOST_DEVICE TileRow<Format> tile_row(const std::byte* tiles, int row_blocks, int row, int block) {
    const size_t tile = static_cast<size_t>(row / tile_rows) * row_blocks + block;
    return {tiles + tile * tile_bytes<Format>, row % tile_rows};
}

}  // namespace moe
