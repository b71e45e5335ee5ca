// Attention for decoding splits a long context among thread blocks. Each leaves a partial result, and a second kernel
// merges them. The grid depends on no position, so the later splits of a short context have nothing to do.
#pragma once

#include "gpu/operands.h"

namespace moe::gpu {

struct SplitAttention {
    /// The work of one block.
    struct Task {
        int token;
        TokenSlot slot;
        int first_head;  ///< of the queries
        int queries;
        int begin;  ///< a position at which a panel of the cache starts
        int end;
    };

    struct Partial {
        Softmax* softmax;
        float* sums;  ///< of a head's values, weighted as the softmax's total is
    };

    Attention attention;
    const TokenSlot* slots;
    int block_queries = 0;
    int tile_positions = 0;  ///< a split has whole tiles
    int splits = 1;
    float* partials = nullptr;      ///< [token][query head][split]
    bool fills_all_splits = false;  ///< as a prompt does, even those that have no positions

    MOE_HOST_DEVICE int width() const { return attention.cache.head_width; }
    MOE_HOST_DEVICE int query_heads() const { return attention.queries.width / width(); }
    MOE_HOST_DEVICE int group_heads() const { return query_heads() / attention.cache.heads; }
    MOE_HOST_DEVICE int token_blocks() const { return divide_up(group_heads(), block_queries); }
    /// For each cache head and split.
    MOE_HOST_DEVICE int query_blocks() const { return attention.queries.count * token_blocks(); }

    MOE_HOST_DEVICE int positions_read(int position) const { return position + 1 - attention.first_read(position); }
    MOE_HOST_DEVICE int split_positions(int position) const {
        return round_up(divide_up(positions_read(position), splits), tile_positions);
    }
    MOE_HOST_DEVICE int splits_in_use(int position) const {
        return fills_all_splits ? splits : divide_up(positions_read(position), split_positions(position));
    }

    MOE_HOST_DEVICE Task task(int query_block, int cache_head, int split) const {
        const int token = query_block / token_blocks();
        const TokenSlot slot = slots[token];
        const int first_query = query_block % token_blocks() * block_queries;
        const int queries = group_heads() - first_query;
        const int begin = attention.first_read(slot.position) + split * split_positions(slot.position);
        const int end = begin + split_positions(slot.position);
        return {token,
                slot,
                cache_head * group_heads() + first_query,
                queries < block_queries ? queries : block_queries,
                begin,
                end <= slot.position ? end : slot.position + 1};
    }

    MOE_HOST_DEVICE Partial partial(int token, int head, int split) const {
        float* start = partials + ((token * query_heads() + head) * splits + split) * partial_floats(width());
        return {reinterpret_cast<Softmax*>(start), start + sizeof(Softmax) / sizeof(float)};
    }
};

}  // namespace moe::gpu
