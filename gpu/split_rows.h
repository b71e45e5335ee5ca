// Attention to rows, as its kernels share it among thread blocks. A block takes some query heads of one token that read
// the same cache head, and one split of the rows that the token sees.
#pragma once

#include "core/row_attention.h"
#include "gpu/split_attention.h"

namespace moe::gpu {

struct SplitRows {
    struct Task {
        int token;
        int first_head;  ///< of the queries
        int queries;
        SeenRows seen;
        int begin;  ///< among the rows that it sees
        int end;
    };

    RowAttention attention;
    const TokenSlot* slots;  ///< of the whole batch
    /// As `merge_splits` takes them. With one split there are no partials, and the blocks write the output.
    SplitAttention parts;

    MOE_HOST_DEVICE int token_blocks() const { return divide_up(attention.group_heads(), row_block_queries); }
    /// For each cache head and split.
    MOE_HOST_DEVICE int query_blocks() const { return attention.output.count * token_blocks(); }

    MOE_HOST_DEVICE Task task(int query_block, int cache_head, int split) const {
        const int token = query_block / token_blocks();
        const int first_query = query_block % token_blocks() * row_block_queries;
        const int queries = attention.group_heads() - first_query;
        const SeenRows seen = attention.seen_by(token, slots[attention.first_row + token].position);
        const int length = round_up(divide_up(seen.count, parts.splits), row_tile_rows);
        return {token,
                cache_head * attention.group_heads() + first_query,
                queries < row_block_queries ? queries : row_block_queries,
                seen,
                split * length,
                (split + 1) * length < seen.count ? (split + 1) * length : seen.count};
    }
};

}  // namespace moe::gpu
