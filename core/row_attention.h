// Attention over rows that are fetched one by one. It serves the heads that are too wide for `Attention`, latents that
// are key and value at once, and sparse attention, in which an indexer picks the rows.
//
// The operations here may take a part of a batch: their first token is row `first_row` of it.
#pragma once

#include <algorithm>

#include "core/row_cache.h"

namespace moe {

constexpr int max_row_key_width = 576;
constexpr int max_row_value_width = 512;

/// The rows that one token attends to: some of the cache, and then those of its window.
struct SeenRows {
    int cached = 0;
    int count = 0;
    const int32_t* picks = nullptr;  ///< null if it sees all that the cache has
    int block_rows = 1;
    int picked = 0;         ///< rows
    int first_of_tail = 0;  ///< the row at which the unfinished block starts

    /// For an index below `cached`.
    MOE_HOST_DEVICE int cache_row(int index) const {
        if (picks == nullptr) {
            return index;
        }
        return index < picked ? picks[index / block_rows] * block_rows + index % block_rows
                              : first_of_tail + index - picked;
    }
};

/// The caches already have the batch's rows. Query head h reads cache head h / (query heads / cache heads).
struct RowAttention {
    ConstRows queries;      ///< tokens x (query heads * a key's first columns)
    ConstRows query_tails;  ///< the same for the rest of a key's columns, if there are more
    RowCache keys;          ///< with no data, but with its width, if there is only a window
    RowCache values;        ///< with no data, but with its width, if a value is the start of its key
    float scale = 1;
    Rows output;  ///< tokens x (query heads * values.width)
    int first_row = 0;

    /// Optional: for each token, the blocks of rows that it sees, besides an unfinished last block. Where the finished
    /// ones are no more than the picks, it sees them all and the picks are not read.
    RowsOf<const int32_t> picks = {};
    int block_rows = 1;

    /// The latest tokens that it sees as well, its own among them. Their rows are both key and value.
    int window = 0;
    RecentRows recent = {};
    const float* sinks = nullptr;  ///< as those of `Attention`

    MOE_HOST_DEVICE int query_heads() const { return output.width / values.width; }
    MOE_HOST_DEVICE int group_heads() const { return query_heads() / keys.heads; }

    MOE_HOST_DEVICE SeenRows seen_by(int token, int position) const {
        SeenRows seen = {keys.data == nullptr ? 0 : keys.rows_up_to(position)};
        if (const int blocks = seen.cached / block_rows; picks.data != nullptr && blocks > picks.width) {
            const int picked = picks.width * block_rows;
            seen = {picked + seen.cached % block_rows, 0, picks[token], block_rows, picked, blocks * block_rows};
        }
        seen.count = seen.cached + (window <= position ? window : position + 1);
        return seen;
    }

    /// By any token.
    int most_seen() const {
        return (picks.data == nullptr ? keys.capacity : std::min(keys.capacity, (picks.width + 1) * block_rows)) +
               window;
    }
};

/// The scaled query of one head, followed by zeros.
class RowQuery {
public:
    MOE_HOST_DEVICE RowQuery(const RowAttention& attention, int token, int head)
        : start_width_(attention.queries.width / attention.query_heads()),
          width_(attention.keys.width),
          scale_(attention.scale),
          start_(attention.queries[token] + head * start_width_),
          tail_(attention.query_tails[token] + head * (width_ - start_width_)) {}

    MOE_HOST_DEVICE float operator[](int column) const {
        return column >= width_ ? 0 : scale_ * (column < start_width_ ? start_[column] : tail_[column - start_width_]);
    }

private:
    int start_width_;
    int width_;
    float scale_;
    const float* start_;
    const float* tail_;
};

constexpr int max_index_heads = 64;
constexpr int max_index_width = 128;

/// A row's score is the sum over the heads of weight * max(query . key, 0). A token picks the rows with the highest,
/// with ties to the earlier, in ascending order. One that has no more rows than picks gets none.
struct IndexSearch {
    ConstRows queries;       ///< tokens x (heads * keys.width)
    ConstRows head_weights;  ///< tokens x heads; with no data, all are 1
    RowCache keys;           ///< of F16, with one head
    RowsOf<int32_t> picks;
    int first_row = 0;

    MOE_HOST_DEVICE int heads() const { return queries.width / keys.width; }
    MOE_HOST_DEVICE float weight(int token, int head) const {
        return head >= heads() ? 0 : head_weights.data == nullptr ? 1 : head_weights[token][head];
    }
    /// The rows that a token has to choose among: none if it sees them all.
    MOE_HOST_DEVICE int candidates(int position) const {
        return keys.rows_up_to(position) > picks.width ? keys.rows_up_to(position) : 0;
    }

    IndexSearch part(int first, int count) const {
        return {queries.rows(first, count), head_weights.rows(first, count), keys, picks.rows(first, count),
                first_row + first};
    }
};

/// The tokens whose scores a backend holds at once, if each has so many rows.
inline int searched_tokens(int tokens, int rows) {
    constexpr int most_scores = 1 << 22;
    constexpr int least_tokens = 8;
    return std::min(tokens, std::max(least_tokens, most_scores / std::max(rows, 1)));
}

/// A number that is ordered as the scores are, so that the highest can be found a byte at a time. NaN is lowest.
MOE_HOST_DEVICE uint32_t order_of_score(float score) {
    constexpr uint32_t sign = 0x80000000U;
    const uint32_t size = bits_of(score) & ~sign;
    return size > bits_of(INFINITY) ? 0 : score < 0 ? sign - size : sign + size;
}

}  // namespace moe
