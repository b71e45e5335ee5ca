// Attention with a running softmax: a tile of queries meets the cache one block of positions at a time.
#include <cmath>
#include <limits>

#include "core/formats/formats.h"
#include "cpu/kernels/strips.h"

namespace moe::cpu::MOE_ISA {
namespace {

constexpr int block_positions = 64;
constexpr float lowest_score = std::numeric_limits<float>::lowest();

struct Scratch {
    float queries[attention_tile_queries][PartialAttention::stride];
    float scores[attention_tile_queries][block_positions];
    float keep[attention_tile_queries];
    float keys[max_head_width][tile_rows];              ///< one quantised panel, unpacked
    float values[block_positions][cache_block_values];  ///< likewise, some columns of a block of positions
};
static_assert(sizeof(Scratch) <= sizeof(KernelScratch));

/// Turns one query's scores into weights, of which only those from `first` up to `end` are not zero. Returns the
/// factor by which the earlier blocks shrink.
float weigh(float* scores, int first, int end, float& peak, float& total) {
    std::fill_n(scores, first, -std::numeric_limits<float>::infinity());
    std::fill(scores + end, scores + block_positions, -std::numeric_limits<float>::infinity());
    Floats highest(peak);
    for_each_vector(block_positions, [&](auto at) { highest = xsimd::max(highest, at.read(scores)); });
    const float new_peak = max_of(highest);

    Floats sum(0);
    for_each_vector(block_positions, [&](auto at) {
        const Floats exponent = at.read(scores) - new_peak;
        const Floats floor(-negligible_exponent);
        const Floats weight = xsimd::select(exponent < floor, Floats(0), xsimd::exp(xsimd::max(exponent, floor)));
        at.write(scores, weight);
        sum += weight;
    });
    const float keep = peak == new_peak ? 1 : std::exp(peak - new_peak);
    peak = new_peak;
    total = total * keep + sum_of(sum);
    return keep;
}

void prefetch_lines(const std::byte* start, size_t size_bytes) {
    for (size_t offset = 0; offset < size_bytes; offset += tile_line_bytes) {
        prefetch<Cache::l2>(start + offset);
    }
}

/// The scales of a tile's 16 positions, apart, so that loops over them turn into vector code.
template <class Format>
struct TileScales {
    MOE_INLINE explicit TileScales(const std::byte* tile) {
        for (int row = 0; row < tile_rows; ++row) {
            const GroupScale group = group_scale<Format>(TileRow<Format>{tile, row}, 0);
            scales[row] = group.scale;
            minimums[row] = group.minimum;
        }
    }

    float scales[tile_rows];
    float minimums[tile_rows];
};

template <class Format>
void unpack_keys(const std::byte* __restrict tile, float (*__restrict keys)[tile_rows]) {
    const TileScales<Format> groups(tile);
    for (int quad = 0; quad < cache_block_values / 4; ++quad) {
        MOE_ROLLED
        for (int row = 0; row < tile_rows; ++row) {
            const uint32_t codes = Format::codes(TileRow<Format>{tile, row}, quad);
            for (int index = 0; index < 4; ++index) {
                const int code = static_cast<int32_t>(codes << (24 - 8 * index)) >> 24;
                keys[4 * quad + index][row] = groups.scales[row] * static_cast<float>(code) - groups.minimums[row];
            }
        }
    }
}

template <class Format>
void unpack_values(const std::byte* __restrict tile, float (*__restrict values)[cache_block_values]) {
    const TileScales<Format> groups(tile);
    int8_t codes[tile_rows][cache_block_values];
    for (int quad = 0; quad < cache_block_values / 4; ++quad) {
        for (int row = 0; row < tile_rows; ++row) {
            const uint32_t word = Format::codes(TileRow<Format>{tile, row}, quad);
            std::memcpy(&codes[row][4 * quad], &word, sizeof word);
        }
    }
    for (int row = 0; row < tile_rows; ++row) {
        for (int column = 0; column < cache_block_values; ++column) {
            values[row][column] = groups.scales[row] * static_cast<float>(codes[row][column]) - groups.minimums[row];
        }
    }
}

/// The queries' scores at the 16 positions of one panel.
void score(const KvCache& cache, const std::byte* panel, ConstRows queries, Scratch& scratch, Rows scores) {
    if (cache.types.keys == CacheType::f16) {
        multiply_strips<F16>(queries, {panel, 1, queries.width, tile_rows, 0}, nullptr, scores);
        return;
    }
    with_cache_format(cache.types.keys, [&]<class Format>(Format) {
        for (int block = 0; block < cache.blocks(); ++block) {
            unpack_keys<Format>(panel + block * tile_bytes<Format>, scratch.keys + block * cache_block_values);
        }
    });
    multiply_strips<F32>(queries, {scratch.keys, 1, queries.width, tile_rows, 0}, nullptr, scores);
}

/// sums = keep * sums + weights * the `count` values that start at a panel.
void gather(const KvCache& cache, const std::byte* values, int count, ConstRows weights, Scratch& scratch, Rows sums) {
    if (cache.types.values == CacheType::f16) {
        const int width = cache.padded_width();
        multiply_strips<F16>(weights, {values, width / strip_columns, count, static_cast<size_t>(width), strip_columns},
                             scratch.keep, sums);
        return;
    }
    for (int block = 0; block < cache.blocks(); ++block) {
        with_cache_format(cache.types.values, [&]<class Format>(Format) {
            for (int row = 0; row < count; row += tile_rows) {
                unpack_values<Format>(tile_row<Format>(values, cache.blocks(), row, block).tile, scratch.values + row);
            }
        });
        multiply_strips(weights, strips_of(dense_rows(scratch.values[0], count, cache_block_values)), scratch.keep,
                        sums.columns(block * cache_block_values, cache_block_values));
    }
}

}  // namespace

void attend(const Attention& attention, const AttentionTile& tile, KernelScratch& memory, PartialAttention& result) {
    auto& scratch = reinterpret_cast<Scratch&>(memory);
    const KvCache& cache = attention.cache;
    const int width = cache.head_width;
    const int group = attention.queries.width / (cache.heads * width);
    for (int query = 0; query < tile.queries; ++query) {
        const int token = (tile.first_query + query) / group;
        const int head = tile.cache_head * group + (tile.first_query + query) % group;
        const float* source = attention.queries[tile.run.first_row + token] + head * width;
        for_each_vector(width, [&](auto at) { at.write(scratch.queries[query], at.read(source) * attention.scale); });
        std::fill_n(result.values[query], cache.blocks() * cache_block_values, 0.0F);
        result.peak[query] = lowest_score;
        result.total[query] = 0;
    }

    const ConstRows queries = {scratch.queries[0], tile.queries, width, PartialAttention::stride};
    const Rows scores = dense_rows(scratch.scores[0], tile.queries, block_positions);
    const Rows sums = {result.values[0], tile.queries, width, PartialAttention::stride};
    const std::byte* keys = cache.keys_of(tile.run.sequence, tile.cache_head);
    const std::byte* values = cache.values_of(tile.run.sequence, tile.cache_head);
    const size_t key_bytes = cache.position_bytes(cache.types.keys);
    const size_t value_bytes = cache.position_bytes(cache.types.values);
    for (int start = tile.first_position, count = 0; start < tile.end_position; start += count) {
        const int place = cache.place_of(start);
        count = std::min({block_positions, tile.end_position - start, cache.capacity - place});
        for (int first = 0; first < count; first += tile_rows) {
            // Values are read across their rows, which no hardware prefetcher follows.
            prefetch_lines(values + (place + first) * value_bytes, tile_rows * value_bytes);
            score(cache, keys + (place + first) * key_bytes, queries, scratch, scores.columns(first, tile_rows));
        }
        for (int query = 0; query < tile.queries; ++query) {
            const int position = tile.run.first_position + (tile.first_query + query) / group;
            const int first = std::clamp(attention.first_visible(position) - start, 0, count);
            const int end = std::clamp(position + 1 - start, 0, count);
            scratch.keep[query] = weigh(scores[query], first, end, result.peak[query], result.total[query]);
        }
        gather(cache, values + place * value_bytes, count, scores, scratch, sums);
    }
}

}  // namespace moe::cpu::MOE_ISA
