// Reads a tile of the KV cache, 64 positions by 64 columns, into a warp's registers as operands B of `multiply_tiles`.
//
// A product does not care how its positions and columns are numbered, if both sides agree. They are numbered here so
// that a lane needs whole runs of 16 bytes, as the cache lies. With g = lane / 4 and t = lane % 4, a lane has:
//
//   keys     positions 8g to 8g + 7, one for each of eight products; and for each of four steps, four columns
//   values   eight columns, one for each of eight products; and for step s, positions 16t + 4s to 16t + 4s + 3
//
// Loads and their use are apart, so that the next tile's loads are in flight while this one is multiplied.
#pragma once

#include "gpu/kernels/fragments.cuh"

namespace moe::gpu {

constexpr int cache_tile_size = tensor_tile_positions;
constexpr int tile_steps = 4;
constexpr int tile_products = 8;

/// Where a lane reads. Positions past the last and columns past the head's are replaced by ones that exist.
struct TilePlace {
    const KvCache& cache;
    const std::byte* head;
    int first_column;
    int last_position;
    int g;
    int t;

    /// Where a run of so many positions lies, which opens at a multiple of that number.
    MOE_DEVICE int place_of(int position, int run) const { return cache.place_of(min(position, last_position & -run)); }
};

struct alignas(16) FourWords {
    uint32_t of[4];
};

MOE_DEVICE FourWords load_four_words(const void* address) {
    const uint4 words = __ldg(static_cast<const uint4*>(address));
    return {{words.x, words.y, words.z, words.w}};
}

/// Half number `index` of each of two runs of eight, as a pair.
MOE_DEVICE uint32_t pair_of(const FourWords& first, const FourWords& second, int index) {
    return __byte_perm(first.of[index / 2], second.of[index / 2], index % 2 == 0 ? 0x5410 : 0x7632);
}

/// A quarter of the blocks of four neighbouring positions: quads `quarter` and `quarter` + 4 of each.
template <class Format>
class QuarterBlocks {
public:
    MOE_DEVICE void load(const TilePlace& place, int position, int block, int quarter) {
        const TileRow<Format> first = tile_row<Format>(place.head, place.cache.blocks(), place.place_of(position, 4),
                                                       min(block, place.cache.blocks() - 1));
        const std::byte* words = first.tile + first.row * sizeof(uint32_t);
#pragma unroll
        for (int index = 0; index < kept_words; ++index) {
            const int line = index < scale_words ? index : scale_words + 4 * (index - scale_words) + quarter;
            words_[index] = load_four_words(words + line * tile_line_bytes);
        }
        if constexpr (Format::block_bytes % 4 != 0) {
            halves_ = __ldg(reinterpret_cast<const uint2*>(first.tile + tile_words<Format> * tile_line_bytes) +
                            first.row / 4);
        }
    }

    /// The two quads of one of the positions, in half precision. They are zero if it does not exist.
    MOE_DEVICE FourWords unpack(int number, int quarter, bool exists) const {
        const Block block = {*this, number};
        const GroupScale group = group_scale<Format>(block, 0);
        const HalfUnpacker unpacker({exists ? group.scale : 0, exists ? group.minimum : 0});
        FourWords halves;
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            halves.of[index] = unpacker.pair(Format::codes(block, (quarter & 3) | (index / 2 * 4)), index % 2);
        }
        return halves;
    }

private:
    /// The codes end a block, in a word for each quad or for each two.
    static constexpr int own_code_words = Format::type == WeightType::q8_0 ? 2 : 1;
    static constexpr int scale_words = tile_words<Format> - 4 * own_code_words;
    static constexpr int kept_words = scale_words + own_code_words;

    /// What a format's functions read.
    struct Block {
        const QuarterBlocks& owner;
        int number;

        MOE_DEVICE uint32_t word(int index) const {
            const int kept = index < scale_words ? index : scale_words + (index - scale_words) / 4;
            uint32_t picked = owner.words_[0].of[number];
#pragma unroll
            for (int other = 1; other < kept_words; ++other) {
                picked = other == kept ? owner.words_[other].of[number] : picked;
            }
            return picked;
        }
        MOE_DEVICE uint16_t half() const {
            return (number < 2 ? owner.halves_.x : owner.halves_.y) >> (number % 2 * 16);
        }
    };

    FourWords words_[kept_words];
    uint2 halves_;
};

// `KeyTile::column` tells which of the tile's columns is a lane's number `index` in a step, and `ValueTile::column`
// which one is column `n` of a product.

template <class Format>
class KeyTile {
public:
    static MOE_DEVICE int column(int step, int t, int index) { return 16 * step + 4 * t + index; }

    MOE_DEVICE void load(const TilePlace& place, int start) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            blocks_[index].load(place, start + 8 * place.g + index % 2 * 4,
                                place.first_column / cache_block_values + index / 2, place.t);
        }
    }

    MOE_DEVICE void operand(const TilePlace& place, int step, int product, uint32_t (&b)[2]) const {
        const FourWords halves = blocks_[step / 2 * 2 + product / 4].unpack(product % 4, place.t, true);
        b[0] = halves.of[step % 2 * 2];
        b[1] = halves.of[step % 2 * 2 + 1];
    }

private:
    QuarterBlocks<Format> blocks_[4];
};

template <>
class KeyTile<F16> {
public:
    static MOE_DEVICE int column(int step, int t, int index) { return 16 * step + 4 * index + t; }

    MOE_DEVICE void load(const TilePlace& place, int start) {
        const int position = place.place_of(start + 8 * place.g, 8);
#pragma unroll
        for (int step = 0; step < tile_steps; ++step) {
            const int first = min(place.first_column + 16 * step, place.cache.padded_width() - 16) + place.t;
            const auto* halves = reinterpret_cast<const uint16_t*>(place.head) + place.cache.key_index(position, first);
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                columns_[step][index] = load_four_words(halves + 4 * index * tile_rows);
            }
        }
    }

    MOE_DEVICE void operand(const TilePlace& /*place*/, int step, int product, uint32_t (&b)[2]) const {
        b[0] = pair_of(columns_[step][0], columns_[step][1], product);
        b[1] = pair_of(columns_[step][2], columns_[step][3], product);
    }

private:
    FourWords columns_[tile_steps][4];
};

/// What it gives for a position past the last is finite, so a weight of zero removes it.
template <class Format>
class ValueTile {
public:
    static MOE_DEVICE int column(int n, int product) { return n / 4 * 32 + product / 4 * 16 + n % 4 * 4 + product % 4; }

    MOE_DEVICE void load(const TilePlace& place, int start) {
#pragma unroll
        for (int step = 0; step < tile_steps; ++step) {
            blocks_[step].load(place, start + 16 * place.t + 4 * step,
                               place.first_column / cache_block_values + place.g / 4, place.g % 4);
        }
    }

    /// The lane's eight columns of one of its positions.
    MOE_DEVICE FourWords row(const TilePlace& place, int start, int step, int index) const {
        return blocks_[step].unpack(index, place.g % 4, start + 16 * place.t + 4 * step + index <= place.last_position);
    }

private:
    QuarterBlocks<Format> blocks_[tile_steps];
};

template <>
class ValueTile<F16> {
public:
    static MOE_DEVICE int column(int n, int product) { return 8 * n + product; }

    MOE_DEVICE void load(const TilePlace& place, int start) {
        const int width = place.cache.padded_width();
        const int first = min(start + 16 * place.t, place.last_position & -16);
        const auto* halves = reinterpret_cast<const uint16_t*>(place.head) +
                             place.cache.value_index(place.place_of(first, 16),
                                                     min(place.first_column + 8 * place.g, width - tile_products));
#pragma unroll
        for (int index = 0; index < 16; ++index) {
            rows_[index] = load_four_words(halves + min(index, place.last_position - first) * width);
        }
    }

    MOE_DEVICE FourWords row(const TilePlace& /*place*/, int /*start*/, int step, int index) const {
        return rows_[4 * step + index];
    }

private:
    FourWords rows_[16];
};

}  // namespace moe::gpu
