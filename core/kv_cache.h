// One layer's keys and values. Each (sequence, head) has a stretch of both arrays:
//
//   F16 keys     [position / 16][padded_width][position % 16]    a packed matrix with a row for each position
//   F16 values   [position][padded_width]
//   quantised    a packed matrix with a row for each position, and zeros to fill its last block of 32
//
// The cache starts zeroed, and padding stays zero. Positions past a sequence's end may hold anything.
//
// The cache of a window is a ring: a position past its capacity takes the place of an old one.
#pragma once

#include "core/cache_type.h"
#include "core/formats/q4_0.h"
#include "core/formats/q5_1.h"
#include "core/formats/q8_0.h"
#include "core/tile.h"

namespace moe {

constexpr int max_head_width = 256;
constexpr int cache_block_values = 32;

/// Calls `visit` with the format of a quantised type, and not at all for F16.
template <class Visit>
MOE_HOST_DEVICE void with_cache_format(CacheType type, const Visit& visit) {
    if (type == CacheType::q8_0) {
        visit(Q80{});
    } else if (type == CacheType::q5_1) {
        visit(Q51{});
    } else if (type == CacheType::q4_0) {
        visit(Q40{});
    }
}

/// A ring with this capacity holds the panels of a window, and room for a decode step beyond it.
constexpr int ring_capacity(int window) {
    return round_up(window, tile_rows) + tile_rows;
}

struct KvCache {
    std::byte* keys = nullptr;
    std::byte* values = nullptr;
    int heads = 0;
    int head_width = 0;
    int capacity = 0;  ///< positions of one sequence; a multiple of 16
    CacheTypes types = {};

    /// Where a position lies. The functions below take such places.
    MOE_HOST_DEVICE int place_of(int position) const { return position < capacity ? position : position % capacity; }

    MOE_HOST_DEVICE int padded_width() const { return round_up(head_width, tile_rows); }
    MOE_HOST_DEVICE int blocks() const { return divide_up(head_width, cache_block_values); }

    /// Of one head.
    MOE_HOST_DEVICE size_t position_bytes(CacheType type) const {
        size_t size_bytes = padded_width() * sizeof(uint16_t);
        with_cache_format(type, [&](auto format) { size_bytes = blocks() * decltype(format)::block_bytes; });
        return size_bytes;
    }
    /// With head 0, it is also the size of that many sequences.
    MOE_HOST_DEVICE size_t head_offset(CacheType type, int sequence, int head) const {
        return (static_cast<size_t>(sequence) * heads + head) * capacity * position_bytes(type);
    }
    MOE_HOST_DEVICE std::byte* keys_of(int sequence, int head) const {
        return keys + head_offset(types.keys, sequence, head);
    }
    MOE_HOST_DEVICE std::byte* values_of(int sequence, int head) const {
        return values + head_offset(types.values, sequence, head);
    }

    /// Where an F16 key or value lies among the halves of its head.
    MOE_HOST_DEVICE size_t key_index(int position, int column) const {
        return (static_cast<size_t>(position / tile_rows) * padded_width() + column) * tile_rows + position % tile_rows;
    }
    MOE_HOST_DEVICE size_t value_index(int position, int column) const {
        return static_cast<size_t>(position) * padded_width() + column;
    }

    /// Rounds one block of a head's `head_width` numbers into the quantised stretch at `head`.
    template <class Format>
    MOE_HOST_DEVICE void store_block(std::byte* head, int position, int block, const float* numbers) const {
        float padded[cache_block_values];
        for (int index = 0; index < cache_block_values; ++index) {
            const int column = block * cache_block_values + index;
            padded[index] = column < head_width ? numbers[column] : 0;
        }
        const TileRow<Format> place = tile_row<Format>(head, blocks(), position, block);
        Format::encode(padded, TileRowWriter<Format>{head + (place.tile - head), place.row});
    }

    /// Stores one column of a head's numbers in the stretch at `head`. The first column of a quantised block stores the
    /// whole block, and the others nothing.
    MOE_HOST_DEVICE void store(CacheType type, bool is_key, std::byte* head, int position, int column,
                               const float* numbers) const {
        if (type == CacheType::f16) {
            const size_t index = is_key ? key_index(position, column) : value_index(position, column);
            reinterpret_cast<uint16_t*>(head)[index] = float_to_half(numbers[column]);
        } else if (column % cache_block_values == 0) {
            with_cache_format(type, [&](auto format) {
                store_block<decltype(format)>(head, position, column / cache_block_values, numbers);
            });
        }
    }
};

}  // namespace moe
