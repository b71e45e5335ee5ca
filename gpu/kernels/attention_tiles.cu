// Moves keys and values into the cache and out of it, and does the steps between a prompt's two products.
#include <cfloat>

#include "core/formats/formats.h"
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

constexpr int soften_warps = 4;

using Halves = RowsOf<uint16_t>;

Halves halves_of(const PlainRows& plain) {
    return dense_rows(reinterpret_cast<uint16_t*>(plain.data), plain.count, plain.pitch);
}

/// A thread for each value of the new keys.
__global__ void store_cache_kernel(Attention attention, const TokenSlot* slots) {
    const KvCache& cache = attention.cache;
    if (grid_column() >= attention.keys.width) {
        return;
    }
    const TokenSlot slot = slots[grid_row()];
    const int head = grid_column() / cache.head_width;
    const int column = grid_column() % cache.head_width;
    store_in_cache(cache, true, slot, head, column, attention.keys[grid_row()] + head * cache.head_width);
    store_in_cache(cache, false, slot, head, column, attention.values[grid_row()] + head * cache.head_width);
}

/// Which token a row of a tile belongs to, and where its head starts among that token's queries or outputs.
struct QueryPlace {
    MOE_DEVICE QueryPlace(const Attention& attention, int row) {
        const int group = attention.queries.width / attention.keys.width;
        const int tokens = attention.queries.count;
        token = row / group % tokens;
        first_column = (row / group / tokens * group + row % group) * attention.cache.head_width;
    }

    int token;
    int first_column;
};

__global__ void open_tile_kernel(QueryTile tile, Halves plain) {
    const Attention& attention = tile.attention;
    const int column = grid_column();
    if (column >= plain.width) {
        return;
    }
    const QueryPlace place(attention, grid_row());
    const bool inside = column < attention.cache.head_width;
    plain[grid_row()][column] =
        float_to_half(inside ? attention.queries[place.token][place.first_column + column] * attention.scale : 0);
    tile.sums[grid_row()][column] = 0;
    if (column == 0) {
        tile.softmaxes[grid_row()] = {-FLT_MAX, 0};
    }
}

/// blockIdx.z is the head. A thread writes the same place of the keys and of the values, which lie transposed.
__global__ void unpack_cache_kernel(KvCache cache, CacheStretch stretch, Halves keys, Halves values) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    const int head = blockIdx.z;
    const auto load = [&](bool is_key, int offset, int column) {
        const CacheType type = is_key ? cache.types.keys : cache.types.values;
        const std::byte* source =
            is_key ? cache.keys_of(stretch.sequence, head) : cache.values_of(stretch.sequence, head);
        const int position = stretch.first_position + offset;
        uint16_t half = 0;
        if (offset >= stretch.positions || column >= cache.head_width) {
            return half;
        }
        if (type == CacheType::f16) {
            half = reinterpret_cast<const uint16_t*>(
                source)[is_key ? cache.key_index(position, column) : cache.value_index(position, column)];
        }
        with_cache_format(type, [&](auto format) {
            using Format = decltype(format);
            const auto block = tile_row<Format>(source, cache.blocks(), position, column / cache_block_values);
            half = float_to_half(unpack_value<Format>(block, column % cache_block_values));
        });
        return half;
    };
    keys[head * values.width][index] = load(true, index / keys.width, index % keys.width);
    values[head * keys.width][index] = load(false, index % values.width, index / values.width);
}

/// A warp for each row.
__global__ void soften_kernel(QueryTile tile, int start, ConstRows scores, Halves weights) {
    const int row = blockIdx.x * soften_warps + threadIdx.y;
    if (row >= scores.count) {
        return;
    }
    const int own_position = tile.first_position + QueryPlace(tile.attention, row).token;
    const int first = max(0, tile.attention.first_visible(own_position) - start);
    const int end = min(scores.width, own_position + 1 - start);
    const Softmax before = tile.softmaxes[row];
    float peak = before.peak;
    for (int position = first + threadIdx.x; position < end; position += warp_lanes) {
        peak = fmaxf(peak, scores[row][position]);
    }
    peak = reduce_lanes<warp_lanes>(peak, Maximum{});

    float total = 0;
    for (int position = threadIdx.x; position < scores.width; position += warp_lanes) {
        const bool visible = position >= first && position < end;
        const uint16_t weight = float_to_half(visible ? peak_weight * expf(scores[row][position] - peak) : 0);
        weights[row][position] = weight;
        total += half_to_float(weight);
    }
    total = reduce_lanes<warp_lanes>(total, Sum{});

    const float shrink = expf(before.peak - peak);
    for (int column = threadIdx.x; start > 0 && shrink != 1 && column < tile.sums.width; column += warp_lanes) {
        tile.sums[row][column] *= shrink;
    }
    if (threadIdx.x == 0) {
        tile.softmaxes[row] = {peak, before.total * shrink + total};
    }
}

__global__ void close_tile_kernel(QueryTile tile) {
    const int column = grid_column();
    if (column < tile.attention.cache.head_width) {
        const QueryPlace place(tile.attention, grid_row());
        auto [peak, total] = tile.softmaxes[grid_row()];
        if (const float* sinks = tile.attention.sinks) {
            total += peak_weight * expf(sinks[place.first_column / tile.attention.cache.head_width] - peak);
        }
        tile.attention.output[place.token][place.first_column + column] = tile.sums[grid_row()][column] / total;
    }
}

}  // namespace

void store_in_cache(const Stream& stream, const Attention& attention, const TokenSlot* slots) {
    const Grid grid = thread_per_value(attention.keys.count, attention.keys.width);
    launch(stream, "store_cache_kernel", store_cache_kernel, grid, attention, slots);
}

void open_query_tile(const Stream& stream, const QueryTile& tile, const PlainRows& plain) {
    launch(stream, "open_tile_kernel", open_tile_kernel, thread_per_value(plain.count, plain.pitch), tile,
           halves_of(plain));
}

void unpack_cache(const Stream& stream, const KvCache& cache, CacheStretch stretch, const PlainRows& keys,
                  const PlainRows& values) {
    constexpr int threads = 256;
    static_assert(pitch_multiple * pitch_multiple % threads == 0);
    const Grid grid = {dim3(keys.pitch * values.pitch / threads, 1, cache.heads), dim3(threads)};
    launch(stream, "unpack_cache_kernel", unpack_cache_kernel, grid, cache, stretch, halves_of(keys),
           halves_of(values));
}

void soften_scores(const Stream& stream, const QueryTile& tile, int start, ConstRows scores, const PlainRows& weights) {
    const Grid grid = {dim3(divide_up(scores.count, soften_warps)), dim3(warp_lanes, soften_warps)};
    launch(stream, "soften_kernel", soften_kernel, grid, tile, start, scores, halves_of(weights));
}

void close_query_tile(const Stream& stream, const QueryTile& tile) {
    const Grid grid = thread_per_value(tile.sums.count, tile.attention.cache.head_width);
    launch(stream, "close_tile_kernel", close_tile_kernel, grid, tile);
}

}  // namespace moe::gpu
