// Attention to rows that are fetched one by one, with and without tensor cores.
//
// A thread block of four warps brings 32 rows at a time into shared memory, in half precision, and goes through them
// under a running softmax. Where values have rows of their own, those replace the keys once the scores are known.
#include <cfloat>

#include "gpu/kernels/fragments.cuh"

namespace moe::gpu {
namespace {

constexpr int block_warps = 4;
static_assert(row_tile_rows == warp_lanes && row_block_queries == 16);

/// Eight halves.
using Chunk = uint4;
constexpr int chunk_values = 8;
constexpr int block_chunks = cache_block_values / chunk_values;

template <class ValueAt>
MOE_DEVICE Chunk chunk_of(const ValueAt& value_at) {
    return {pack_halves(value_at(0), value_at(1)), pack_halves(value_at(2), value_at(3)),
            pack_halves(value_at(4), value_at(5)), pack_halves(value_at(6), value_at(7))};
}

template <class Format>
MOE_DEVICE Chunk unpacked_chunk(std::byte* row, int blocks, int chunk) {
    const RowBlock<Format> block = {row, blocks, chunk / block_chunks};
    const GroupScale scale = group_scale<Format>(block, 0);
    const uint32_t codes[] = {Format::codes(block, chunk % block_chunks * 2),
                              Format::codes(block, chunk % block_chunks * 2 + 1)};
    return chunk_of([&](int index) { return scale.value(codes[index / 4], index % 4); });
}

/// One thread's view of its block's rows and results. blockIdx.x picks the token and queries, y the cache head and z
/// the split.
class RowTiles {
public:
    /// An odd number of chunks, so that the same chunk of eight neighbours lies in different banks.
    using Row = Chunk[max_row_key_width / chunk_values + 1];

    MOE_DEVICE explicit RowTiles(const SplitRows& job)
        : attention(job.attention), task(job.task(blockIdx.x, blockIdx.y, blockIdx.z)), job_(job) {}

    static MOE_DEVICE Row* rows() { return shared_memory<Row>(); }

    /// Spare queries of a ragged block repeat its last one, and are not stored.
    MOE_DEVICE RowQuery query(int number) const {
        return {attention, task.token, task.first_head + min(number, task.queries - 1)};
    }

    /// The whole block calls this. Rows past the end repeat the last one, so that a weight of zero removes them.
    template <bool Asynchronous>
    MOE_DEVICE void load(const RowCache& cache, int first) const {
        const int row = attention.first_row + task.token;
        const int own = min(first + static_cast<int>(threadIdx.x), task.end - 1);
        const int own_place = own < task.seen.cached ? task.seen.cache_row(own) : task.seen.cached - 1 - own;
        std::byte* head = cache.data + cache.offset(job_.slots[row].sequence, blockIdx.y, 0);
        const size_t row_bytes = cache.row_bytes();
#pragma unroll 1
        for (int number = threadIdx.y; number < row_tile_rows; number += block_warps) {
            const int place = __shfl_sync(0xffffffffU, own_place, number);
            if (place >= 0) {
                load_cached<Asynchronous>(cache, head + place * row_bytes, rows()[number]);
            } else {
                load_recent(cache, attention.recent.before(job_.slots, row, -1 - place), rows()[number]);
            }
        }
        if constexpr (Asynchronous) {
            finish_copies();
        }
        __syncthreads();
    }

    /// Stores a query's softmax if it has to be merged, and returns what its sums are to be multiplied by.
    MOE_DEVICE float close(int number, Softmax softmax, bool stores) const {
        const int head = task.first_head + min(number, task.queries - 1);
        if (job_.parts.splits > 1) {
            if (stores && number < task.queries) {
                *job_.parts.partial(task.token, head, blockIdx.z).softmax = softmax;
            }
            return 1;
        }
        return 1 / (softmax.total + (attention.sinks == nullptr ? 0 : expf(attention.sinks[head] - softmax.peak)));
    }

    /// Two neighbouring columns of a query's result.
    MOE_DEVICE void store(int number, int column, float first, float second) const {
        const int width = attention.values.width;
        const int head = task.first_head + number;
        float* sums = job_.parts.splits > 1 ? job_.parts.partial(task.token, head, blockIdx.z).sums
                                            : attention.output[task.token] + head * width;
        if (number < task.queries && column < width) {
            sums[column] = first;
        }
        if (number < task.queries && column + 1 < width) {
            sums[column + 1] = second;
        }
    }

    const RowAttention& attention;
    const SplitRows::Task task;

private:
    template <bool Asynchronous>
    static MOE_DEVICE void load_cached(const RowCache& cache, std::byte* source, Row& target) {
#pragma unroll 1
        for (int chunk = threadIdx.x; chunk < cache.blocks() * block_chunks; chunk += warp_lanes) {
            if (const Chunk* halves = reinterpret_cast<Chunk*>(source) + chunk; cache.type != CacheType::f16) {
                with_cache_format(cache.type, [&](auto format) {
                    target[chunk] = unpacked_chunk<decltype(format)>(source, cache.blocks(), chunk);
                });
            } else if constexpr (Asynchronous) {
                start_copy(&target[chunk], halves);
            } else {
                target[chunk] = *halves;
            }
        }
    }

    static MOE_DEVICE void load_recent(const RowCache& cache, const float* source, Row& target) {
#pragma unroll 1
        for (int chunk = threadIdx.x; chunk < cache.blocks() * block_chunks; chunk += warp_lanes) {
            target[chunk] = chunk_of([&](int index) {
                const int column = chunk * chunk_values + index;
                return column < cache.width ? source[column] : 0;
            });
        }
    }

    const SplitRows& job_;
};

/// A warp has four of the queries, and a lane two neighbouring columns of every 64.
class PlainQueries {
public:
    static constexpr bool copies_asynchronously = false;

    MOE_DEVICE explicit PlainQueries(const RowTiles& tiles) : tiles_(tiles) {
#pragma unroll
        for (int own = 0; own < warp_queries; ++own) {
            const RowQuery query = tiles.query(number_of(own));
#pragma unroll
            for (int pair = 0; pair < key_pairs; ++pair) {
                queries_[own][pair] = {query[column_of(pair)], query[column_of(pair) + 1]};
            }
            softmaxes_[own] = {-FLT_MAX, 0};
        }
    }

    /// Lane n keeps the scores of row n.
    MOE_DEVICE void score(int count) {
#pragma unroll 1
        for (int row = 0; row < count; ++row) {
            float dots[warp_queries] = {};
#pragma unroll
            for (int pair = 0; pair < key_pairs; ++pair) {
                const float2 key = pair_at(row, pair, tiles_.attention.keys);
#pragma unroll
                for (int own = 0; own < warp_queries; ++own) {
                    dots[own] += key.x * queries_[own][pair].x + key.y * queries_[own][pair].y;
                }
            }
#pragma unroll
            for (int own = 0; own < warp_queries; ++own) {
                const float dot = reduce_lanes<warp_lanes>(dots[own], Sum{});
                weights_[own] = row == static_cast<int>(threadIdx.x) ? dot : weights_[own];
            }
        }
    }

    MOE_DEVICE void soften(int count) {
#pragma unroll
        for (int own = 0; own < warp_queries; ++own) {
            const float score = static_cast<int>(threadIdx.x) < count ? weights_[own] : -INFINITY;
            const float peak = fmaxf(softmaxes_[own].peak, reduce_lanes<warp_lanes>(score, Maximum{}));
            const float shrink = expf(softmaxes_[own].peak - peak);
            weights_[own] = expf(score - peak);
            softmaxes_[own] = {peak, softmaxes_[own].total * shrink + reduce_lanes<warp_lanes>(weights_[own], Sum{})};
#pragma unroll
            for (float2& sum : sums_[own]) {
                sum = {sum.x * shrink, sum.y * shrink};
            }
        }
    }

    MOE_DEVICE void gather(int count) {
#pragma unroll 1
        for (int row = 0; row < count; ++row) {
            float weights[warp_queries];
#pragma unroll
            for (int own = 0; own < warp_queries; ++own) {
                weights[own] = __shfl_sync(0xffffffffU, weights_[own], row);
            }
#pragma unroll
            for (int pair = 0; pair < value_pairs; ++pair) {
                const float2 value = pair_at(row, pair, tiles_.attention.values);
#pragma unroll
                for (int own = 0; own < warp_queries; ++own) {
                    sums_[own][pair].x += weights[own] * value.x;
                    sums_[own][pair].y += weights[own] * value.y;
                }
            }
        }
    }

    MOE_DEVICE void store() const {
#pragma unroll
        for (int own = 0; own < warp_queries; ++own) {
            const float factor = tiles_.close(number_of(own), softmaxes_[own], threadIdx.x == 0);
#pragma unroll
            for (int pair = 0; pair < value_pairs; ++pair) {
                tiles_.store(number_of(own), column_of(pair), factor * sums_[own][pair].x, factor * sums_[own][pair].y);
            }
        }
    }

private:
    static constexpr int warp_queries = row_block_queries / block_warps;
    static constexpr int key_pairs = max_row_key_width / (2 * warp_lanes);
    static constexpr int value_pairs = max_row_value_width / (2 * warp_lanes);

    static MOE_DEVICE int number_of(int own) {
        return own * block_warps + static_cast<int>(threadIdx.y);
    }
    static MOE_DEVICE int column_of(int pair) {
        return 2 * (pair * warp_lanes + static_cast<int>(threadIdx.x));
    }
    static MOE_DEVICE float2 pair_at(int row, int pair, const RowCache& cache) {
        const auto* words = reinterpret_cast<const uint32_t*>(RowTiles::rows()[row]);
        return __half22float2(pair_in(column_of(pair) < cache.width ? words[column_of(pair) / 2] : 0));
    }

    const RowTiles& tiles_;
    float2 queries_[warp_queries][key_pairs];
    Softmax softmaxes_[warp_queries];
    float weights_[warp_queries] = {};
    float2 sums_[warp_queries][value_pairs] = {};
};

/// A warp has every fourth block of 32 columns, for all the queries. So the warps add up their parts of the scores, and
/// each then finds the same weights.
class TensorQueries {
public:
    static constexpr bool copies_asynchronously = true;
    static constexpr int score_tiles = row_tile_rows / 8;
    using SharedScores = float4[block_warps][score_tiles][warp_lanes];

    MOE_DEVICE explicit TensorQueries(const RowTiles& tiles) : tiles_(tiles) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const RowQuery query = tiles.query(lane_g() + 8 * half);
#pragma unroll
            for (int step = 0; step < 4 * key_blocks; ++step) {
                const int column = block_of(step / 4) * cache_block_values + step % 4 * 8 + 2 * lane_t();
                queries_[step / 2].words[step % 2 * 2 + half] = pack_halves(query[column], query[column + 1]);
            }
        }
    }

    MOE_DEVICE void score(int /*count*/) {
#pragma unroll
        for (int tile = 0; tile < score_tiles; ++tile) {
            float dots[4] = {};
#pragma unroll
            for (int own = 0; own < key_blocks; ++own) {
                if (block_of(own) < tiles_.attention.keys.blocks()) {
                    uint32_t keys[4];
                    load_matrices(keys, RowTiles::rows()[8 * tile + threadIdx.x % 8] + block_of(own) * block_chunks +
                                            threadIdx.x / 8);
                    multiply_tiles(dots, queries_[2 * own].words, {keys[0], keys[1]});
                    multiply_tiles(dots, queries_[2 * own + 1].words, {keys[2], keys[3]});
                }
            }
            shared_scores()[threadIdx.y][tile][threadIdx.x] = {dots[0], dots[1], dots[2], dots[3]};
        }
    }

    MOE_DEVICE void soften(int count) {
        float scores[score_tiles][4] = {};
#pragma unroll
        for (int tile = 0; tile < score_tiles; ++tile) {
#pragma unroll
            for (const auto& of_warp : shared_scores()) {
                const float4 part = of_warp[tile][threadIdx.x];
                const float parts[] = {part.x, part.y, part.z, part.w};
#pragma unroll
                for (int index = 0; index < 4; ++index) {
                    scores[tile][index] += 8 * tile + 2 * lane_t() + index % 2 < count ? parts[index] : -INFINITY;
                }
            }
        }
        soften_query<0>(scores);
        soften_query<1>(scores);
        weights_[0] = operand_of(scores[0], scores[1]);
        weights_[1] = operand_of(scores[2], scores[3]);
    }

    MOE_DEVICE void gather(int /*count*/) {
#pragma unroll
        for (int tile = 0; tile < value_tiles; tile += 2) {
#pragma unroll
            for (int step = 0; step < 2; ++step) {
                if (block_of(tile / block_chunks) < tiles_.attention.values.blocks()) {
                    uint32_t values[4];
                    load_transposed_matrices(values, RowTiles::rows()[16 * step + threadIdx.x % 16] +
                                                         chunk_of_tile(tile) + threadIdx.x / 16);
                    multiply_tiles(sums_[tile], weights_[step].words, {values[0], values[1]});
                    multiply_tiles(sums_[tile + 1], weights_[step].words, {values[2], values[3]});
                }
            }
        }
    }

    MOE_DEVICE void store() const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int number = lane_g() + 8 * half;
            const Softmax softmax = {softmaxes_[half].peak, reduce_lanes<4>(softmaxes_[half].total, Sum{})};
            const float factor = tiles_.close(number, softmax, threadIdx.y == 0 && lane_t() == 0) / peak_weight;
#pragma unroll
            for (int tile = 0; tile < value_tiles; ++tile) {
                tiles_.store(number, chunk_of_tile(tile) * chunk_values + 2 * lane_t(), factor * sums_[tile][2 * half],
                             factor * sums_[tile][2 * half + 1]);
            }
        }
    }

private:
    static constexpr int key_blocks = divide_up(max_row_key_width / cache_block_values, block_warps);
    static constexpr int value_tiles = max_row_value_width / chunk_values / block_warps;

    static MOE_DEVICE int block_of(int own) {
        return own * block_warps + static_cast<int>(threadIdx.y);
    }
    static MOE_DEVICE int chunk_of_tile(int tile) {
        return block_of(tile / block_chunks) * block_chunks + tile % block_chunks;
    }
    static MOE_DEVICE SharedScores& shared_scores() {
        return *reinterpret_cast<SharedScores*>(RowTiles::rows() + row_tile_rows);
    }

    /// Turns the scores of one of the lane's two queries into weights. The total is that of the lane's own rows.
    template <int Half>
    MOE_DEVICE void soften_query(float (&scores)[score_tiles][4]) {
        Softmax& softmax = softmaxes_[Half];
        float peak = softmax.peak;
#pragma unroll
        for (const auto& tile : scores) {
            peak = fmaxf(peak, fmaxf(tile[2 * Half], tile[2 * Half + 1]));
        }
        peak = reduce_lanes<4>(peak, Maximum{});
        const float shrink = expf(softmax.peak - peak);
        softmax = {peak, softmax.total * shrink};
#pragma unroll
        for (int index = 2 * Half; index < 2 * Half + 2; ++index) {
#pragma unroll
            for (auto& tile : scores) {
                tile[index] = power_of_two((tile[index] - peak) * log2_of_e + peak_weight_exponent);
                softmax.total += tile[index] / peak_weight;
            }
#pragma unroll
            for (auto& sums : sums_) {
                sums[index] *= shrink;
            }
        }
    }

    const RowTiles& tiles_;
    Operand queries_[2 * key_blocks];
    Softmax softmaxes_[2] = {{-FLT_MAX, 0}, {-FLT_MAX, 0}};
    Operand weights_[2];
    float sums_[value_tiles][4] = {};
};

template <class Queries>
MOE_DEVICE void attend_with(const SplitRows& job) {
    const RowTiles tiles(job);
    Queries queries(tiles);
#pragma unroll 1
    for (int first = tiles.task.begin; first < tiles.task.end; first += row_tile_rows) {
        const int count = min(row_tile_rows, tiles.task.end - first);
        tiles.load<Queries::copies_asynchronously>(job.attention.keys, first);
        queries.score(count);
        __syncthreads();
        queries.soften(count);
        if (job.attention.values.data != nullptr) {
            tiles.load<Queries::copies_asynchronously>(job.attention.values, first);
        }
        queries.gather(count);
        __syncthreads();
    }
    queries.store();
}

__global__ void __launch_bounds__(block_warps* warp_lanes, row_blocks_per_processor) plain_rows_kernel(SplitRows job) {
    attend_with<PlainQueries>(job);
}

__global__ void __launch_bounds__(block_warps* warp_lanes, row_blocks_per_processor) tensor_rows_kernel(SplitRows job) {
    if (has_tensor_cores) {
        attend_with<TensorQueries>(job);
    }
}

}  // namespace

void attend_to_row_splits(const Stream& stream, const SplitRows& job, bool on_tensor_cores) {
    const Grid grid = {dim3(job.query_blocks(), job.attention.keys.heads, job.parts.splits),
                       dim3(warp_lanes, block_warps),
                       row_tile_rows * sizeof(RowTiles::Row) + sizeof(TensorQueries::SharedScores)};
    launch(stream, "rows_kernel", on_tensor_cores ? tensor_rows_kernel : plain_rows_kernel, grid, job);
}

}  // namespace moe::gpu
