// Attention to rows that are fetched one by one, and the scores of an index.
//
// A block of rows is unpacked to floats, and meets queries that lie across the lanes. So no row is ever transposed,
// and the softmax needs no sums across lanes.
#include <limits>

#include "core/formats/formats.h"
#include "cpu/kernels/strips.h"

namespace moe::cpu::MOE_ISA {
namespace {

constexpr int block_of_rows = 32;
constexpr int unpacked_stride = max_row_key_width + strip_columns;

template <int MaxQueries, int MaxWidth>
class QueryLanes {
public:
    /// `query_of(number)` gives something whose columns can be indexed. Spare lanes get zeros.
    template <class QueryOf>
    Strips<F32> load(int count, int width, const QueryOf& query_of) {
        const int strips = divide_up(count, strip_columns);
        if (count % strip_columns != 0) {
            std::fill_n(lines_[strips - 1][0], width * strip_columns, 0.0F);
        }
        for (int number = 0; number < count; ++number) {
            const auto query = query_of(number);
            for (int column = 0; column < width; ++column) {
                lines_[number / strip_columns][column][number % strip_columns] = query[column];
            }
        }
        return {lines_, strips, width, strip_columns, MaxWidth * strip_columns};
    }

private:
    float lines_[MaxQueries / strip_columns][MaxWidth][strip_columns];
};

struct RowScratch {
    QueryLanes<row_tile_queries, max_row_key_width> queries;
    float rows[block_of_rows][unpacked_stride];
    float scores[block_of_rows][row_tile_queries];
    float weights[row_tile_queries][block_of_rows];
    float keep[row_tile_queries];
    float seen[row_tile_queries];  ///< the number of rows that each query sees
};
static_assert(sizeof(RowScratch) <= sizeof(KernelScratch));

void unpack_cached_row(const RowCache& cache, const std::byte* row, float* __restrict values) {
    for (int column = 0; cache.type == CacheType::f16 && column < cache.padded_width(); column += lanes) {
        store(values + column, load_as<F16>(row + column * sizeof(uint16_t)));
    }
    with_cache_format(cache.type, [&]<class Format>(Format) {
        for (int block = 0; block < cache.blocks(); ++block) {
            const RowBlock<Format> source = {const_cast<std::byte*>(row), cache.blocks(), block};
            const GroupScale group = group_scale<Format>(source, 0);
            int8_t codes[cache_block_values];
            for (int quad = 0; quad < cache_block_values / 4; ++quad) {
                const uint32_t word = Format::codes(source, quad);
                std::memcpy(&codes[4 * quad], &word, sizeof word);
            }
            for (int index = 0; index < cache_block_values; ++index) {
                values[block * cache_block_values + index] =
                    group.scale * static_cast<float>(codes[index]) - group.minimum;
            }
        }
    });
}

/// The rows that the last token of a tile sees.
class RowReader {
public:
    RowReader(const RowAttention& attention, const RowTile& tile)
        : attention_(attention),
          tile_(tile),
          token_((tile.first_query + tile.queries - 1) / attention.group_heads()),
          slot_(tile.slots[attention.first_row + token_]),
          seen_(attention.seen_by(token_, slot_.position)) {}

    void unpack(const RowCache& cache, int first, int count, float (*rows)[unpacked_stride]) const {
        const std::byte* head = cache.data + cache.offset(slot_.sequence, tile_.cache_head, 0);
        const size_t row_bytes = cache.row_bytes();
        for (int index = first; index < first + count; ++index, ++rows) {
            if (const int later = index + block_of_rows; later < std::min(seen_.cached, tile_.end_seen)) {
                const std::byte* coming = head + seen_.cache_row(later) * row_bytes;
                for (size_t offset = 0; offset < row_bytes; offset += tile_line_bytes) {
                    prefetch<Cache::l2>(coming + offset);
                }
            }
            if (index < seen_.cached) {
                unpack_cached_row(cache, head + seen_.cache_row(index) * row_bytes, *rows);
                continue;
            }
            const float* recent =
                attention_.recent.before(tile_.slots, attention_.first_row + token_, index - seen_.cached);
            std::fill(std::copy_n(recent, cache.width, *rows), *rows + cache.padded_width(), 0.0F);
        }
    }

private:
    const RowAttention& attention_;
    const RowTile& tile_;
    int token_;
    TokenSlot slot_;
    SeenRows seen_;
};

/// Turns the scores of `count` rows, from number `first` on, into weights under the running softmax.
void weigh_rows(RowScratch& scratch, int queries, int first, int count, PartialRows& result) {
    const Floats floor(-negligible_exponent);
    const auto weight_of = [&](Floats exponent) {
        return xsimd::select(exponent < floor, Floats(0), xsimd::exp(xsimd::max(exponent, floor)));
    };
    for (int query = 0; query < queries; query += lanes) {
        const Floats seen = load(scratch.seen + query);
        const Floats before = load(result.peak + query);
        Floats peak = before;
        for (int row = 0; row < count; ++row) {
            const Floats score = xsimd::select(Floats(static_cast<float>(first + row)) < seen,
                                               load(scratch.scores[row] + query), Floats(-INFINITY));
            store(scratch.scores[row] + query, score);
            peak = xsimd::max(peak, score);
        }
        const Floats keep = weight_of(before - peak);
        Floats total = load(result.total + query) * keep;
        for (int row = 0; row < count; ++row) {
            const Floats weight = weight_of(load(scratch.scores[row] + query) - peak);
            store(scratch.scores[row] + query, weight);
            total += weight;
        }
        store(scratch.keep + query, keep);
        store(result.peak + query, peak);
        store(result.total + query, total);
    }
    for (int query = 0; query < queries; ++query) {
        for (int row = 0; row < count; ++row) {
            scratch.weights[query][row] = scratch.scores[row][query];
        }
    }
}

struct IndexScratch {
    QueryLanes<max_index_heads, max_index_width> queries;
    float rows[block_of_rows][max_index_width + strip_columns];
    float products[block_of_rows][max_index_heads];
    float weights[max_index_heads];
};
static_assert(sizeof(IndexScratch) <= sizeof(KernelScratch));

}  // namespace

void attend_to_rows(const RowAttention& attention, const RowTile& tile, KernelScratch& memory, PartialRows& result) {
    auto& scratch = reinterpret_cast<RowScratch&>(memory);
    const int group = attention.group_heads();
    const int value_width = attention.values.padded_width();
    std::ranges::fill(scratch.seen, 0.0F);
    std::ranges::fill(result.peak, std::numeric_limits<float>::lowest());
    std::ranges::fill(result.total, 0.0F);
    const Strips<F32> queries = scratch.queries.load(tile.queries, attention.keys.width, [&](int query) {
        const auto [token, head] = std::div(tile.first_query + query, group);
        const int position = tile.slots[attention.first_row + token].position;
        scratch.seen[query] = static_cast<float>(attention.seen_by(token, position).count);
        std::fill_n(result.values[query], value_width, 0.0F);
        return RowQuery(attention, token, tile.cache_head * group + head);
    });

    const RowReader reader(attention, tile);
    for (int first = tile.first_seen; first < tile.end_seen; first += block_of_rows) {
        const int count = std::min(block_of_rows, tile.end_seen - first);
        const ConstRows rows = {scratch.rows[0], count, value_width, unpacked_stride};
        reader.unpack(attention.keys, first, count, scratch.rows);
        multiply_strips(rows, queries, nullptr, dense_rows(scratch.scores[0], count, row_tile_queries));
        weigh_rows(scratch, tile.queries, first, count, result);
        if (attention.values.data != nullptr) {
            reader.unpack(attention.values, first, count, scratch.rows);
        }
        multiply_strips(dense_rows(scratch.weights[0], tile.queries, block_of_rows), strips_of(rows), scratch.keep,
                        {result.values[0], tile.queries, value_width, PartialRows::stride});
    }
}

void score_index(const IndexSearch& search, int token, const std::byte* keys, int count, KernelScratch& memory,
                 float* scores) {
    auto& scratch = reinterpret_cast<IndexScratch&>(memory);
    const int width = search.keys.width;
    const Strips<F32> queries =
        scratch.queries.load(search.heads(), width, [&](int head) { return search.queries[token] + head * width; });
    for (int head = 0; head < max_index_heads; ++head) {
        scratch.weights[head] = search.weight(token, head);
    }
    const size_t row_bytes = search.keys.row_bytes();
    for (int first = 0; first < count; first += block_of_rows) {
        const int rows = std::min(block_of_rows, count - first);
        for (int row = 0; row < rows; ++row) {
            unpack_cached_row(search.keys, keys + (first + row) * row_bytes, scratch.rows[row]);
        }
        multiply_strips({scratch.rows[0], rows, width, max_index_width + strip_columns}, queries, nullptr,
                        dense_rows(scratch.products[0], rows, max_index_heads));
        for (int row = 0; row < rows; ++row) {
            Floats sum(0);
            for (int head = 0; head < search.heads(); head += lanes) {
                sum = xsimd::fma(xsimd::max(load(scratch.products[row] + head), Floats(0)),
                                 load(scratch.weights + head), sum);
            }
            scores[first + row] = sum_of(sum);
        }
    }
}

}  // namespace moe::cpu::MOE_ISA
