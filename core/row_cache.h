// State that is kept as a row for each token, or for each group of tokens, so that any of them can be read alone.
#pragma once

#include "core/operations.h"

namespace moe {

/// One block of a quantised row, as a format's header reads and writes it.
template <class Format>
struct RowBlock {
    std::byte* row;
    int blocks;
    int block;

    MOE_HOST_DEVICE uint32_t& word(int index) const {
        return reinterpret_cast<uint32_t*>(row)[block * tile_words<Format> + index];
    }
    MOE_HOST_DEVICE uint16_t& half() const {
        return reinterpret_cast<uint16_t*>(row + sizeof(uint32_t) * blocks * tile_words<Format>)[block];
    }
};

/// [sequence][head][row]. Zeros fill a row's last block of 32. A quantised row has the words of all its blocks first,
/// and then any halves.
struct RowCache {
    std::byte* data = nullptr;
    CacheType type = CacheType::f16;
    int heads = 1;
    int width = 0;
    int capacity = 0;      ///< rows of one sequence and head
    int tokens_a_row = 1;  ///< A row is stored by the last token of its group.

    MOE_HOST_DEVICE int blocks() const { return divide_up(width, cache_block_values); }
    MOE_HOST_DEVICE int padded_width() const { return blocks() * cache_block_values; }
    MOE_HOST_DEVICE int row_bytes() const {
        int block_bytes = cache_block_values * sizeof(uint16_t);
        with_cache_format(type, [&](auto format) { block_bytes = decltype(format)::block_bytes; });
        return round_up(blocks() * block_bytes, 16);
    }
    /// With head 0 and row 0, it is also the size of that many sequences.
    MOE_HOST_DEVICE size_t offset(int sequence, int head, int row) const {
        return ((static_cast<size_t>(sequence) * heads + head) * capacity + row) * row_bytes();
    }
    MOE_HOST_DEVICE int rows_up_to(int position) const { return (position + 1) / tokens_a_row; }

    /// Stores one block of a head's `width` numbers, if this token ends a group.
    MOE_HOST_DEVICE void store_block(TokenSlot slot, int head, int block, const float* numbers) const {
        if ((slot.position + 1) % tokens_a_row != 0) {
            return;
        }
        std::byte* row = data + offset(slot.sequence, head, slot.position / tokens_a_row);
        float padded[cache_block_values];
        for (int index = 0; index < cache_block_values; ++index) {
            const int column = block * cache_block_values + index;
            padded[index] = column < width ? numbers[column] : 0;
        }
        for (int index = 0; type == CacheType::f16 && index < cache_block_values; ++index) {
            reinterpret_cast<uint16_t*>(row)[block * cache_block_values + index] = float_to_half(padded[index]);
        }
        with_cache_format(type, [&](auto format) {
            using Format = decltype(format);
            Format::encode(padded, RowBlock<Format>{row, blocks(), block});
        });
    }
};

/// The rows of each sequence's latest tokens. Those of this batch are read where they lie, and earlier ones in a ring.
struct RecentRows {
    ConstRows rows;         ///< of the whole batch
    float* ring = nullptr;  ///< [sequence][position % capacity][rows.width]
    int capacity = 0;

    MOE_HOST_DEVICE float* in_ring(int sequence, int position) const {
        return ring + (static_cast<size_t>(sequence) * capacity + position % capacity) * rows.width;
    }
    /// Of the token that came `age` before this row's.
    MOE_HOST_DEVICE const float* before(const TokenSlot* slots, int row, int age) const {
        const TokenSlot slot = slots[row];
        const bool is_in_batch = age <= row && slots[row - age].sequence == slot.sequence;
        return is_in_batch ? rows[row - age] : in_ring(slot.sequence, slot.position - age);
    }
    /// Whether no later row of the batch takes this one's place in the ring.
    MOE_HOST_DEVICE bool lasts(const TokenSlot* slots, int row) const {
        return row + capacity >= rows.count || slots[row + capacity].sequence != slots[row].sequence;
    }
};

/// The last token of each group gets a weighted mean of the group's values, and the other tokens get zeros. Each column
/// has its own weights: a softmax over the group of its gates, plus a bias for each place in the group.
///
/// Where groups overlap, a token has two sets of values and of gates. The first set serves the next group.
struct Pooling {
    RecentRows recent;  ///< the values, and then any gates
    int group = 1;
    bool overlaps = false;
    const float* biases = nullptr;  ///< [place][as the gates]; null if there are no gates, and all weights are equal
    Rows output;

    MOE_HOST_DEVICE int members() const { return overlaps ? 2 * group : group; }

    MOE_HOST_DEVICE float mean(const TokenSlot* slots, int row, int column) const {
        const int position = slots[row].position;
        if ((position + 1) % group != 0) {
            return 0;
        }
        const int all_values = overlaps ? 2 * output.width : output.width;
        float peak = -INFINITY;
        float total = 0;
        float sum = 0;
        for (int age = 0; age < members() && age <= position; ++age) {
            const float* member = recent.before(slots, row, age);
            const int own = overlaps && age < group ? output.width + column : column;
            const float gate =
                biases == nullptr ? 0 : member[all_values + own] + biases[(group - 1 - age % group) * all_values + own];
            const float smaller = expf(-fabsf(gate - peak));
            const float shrink = gate > peak ? smaller : 1;
            const float weight = gate > peak ? 1 : smaller;
            total = total * shrink + weight;
            sum = sum * shrink + weight * member[own];
            peak = fmaxf(peak, gate);
        }
        return sum / total;
    }
};

}  // namespace moe
