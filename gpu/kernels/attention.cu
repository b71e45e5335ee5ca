// Attention for decoding, in single precision and with no tensor cores.
//
// A thread block takes up to 8 query heads of one token that read the same cache head, and walks its split in tiles
// of 256 positions, under a running softmax. For each tile it
//
//   scores    a thread takes two positions, and meets every query
//   softens   a few lanes take one query, and turn its scores into weights
//   gathers   a thread takes two columns of the values, again for every query
#include <cfloat>

#include "core/formats/formats.h"
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

constexpr int block_threads = 128;
constexpr int block_queries = plain_block_queries;
constexpr int tile_positions = plain_tile_positions;
constexpr int query_lanes = block_threads / block_queries;
static_assert(tile_positions == 2 * block_threads && max_head_width <= 2 * block_threads);
/// Loads that a thread has in flight together. An unrolled loop would keep an exit, and so a wait, after each.
constexpr int load_batch = 16;

struct Pair {
    float first;
    float second;
};

MOE_DEVICE uint32_t load_halves(const uint16_t* halves) {
    return *reinterpret_cast<const uint32_t*>(halves);
}

MOE_DEVICE Pair pair_in(uint32_t bits) {
    return {half_to_float(static_cast<uint16_t>(bits)), half_to_float(static_cast<uint16_t>(bits >> 16))};
}

/// The block of one of `Count` neighbouring positions. It names their words together, so that they share wide loads.
template <class Format, int Count>
struct Neighbour {
    template <class T>
    struct alignas(Count * sizeof(T)) Together {
        T of[Count];
    };

    TileRow<Format> first;
    int number;

    MOE_DEVICE uint32_t word(int index) const {
        const auto* line = reinterpret_cast<const Together<uint32_t>*>(first.tile + index * tile_line_bytes);
        const Together<uint32_t> words = line[first.row / Count];
        return words.of[number];
    }
    MOE_DEVICE uint16_t half() const {
        const auto* line =
            reinterpret_cast<const Together<uint16_t>*>(first.tile + tile_words<Format> * tile_line_bytes);
        const Together<uint16_t> halves = line[first.row / Count];
        return halves.of[number];
    }
};

template <int Size>
struct alignas(16) PerQuery {
    float of[Size];
};

struct SharedTile {
    PerQuery<block_queries> queries[max_head_width];
    /// Scores, then weights; at the very end, sums. The padding spreads one query's entries over the banks.
    PerQuery<block_queries + 4> entries[tile_positions];
    float shrink[block_queries];  ///< what a higher peak does to the sums so far
    Softmax softmax[block_queries];
};

using PairSums = float[2][block_queries];

template <int Size>
MOE_DEVICE void accumulate(PairSums& sums, Pair pair, const PerQuery<Size>& factors) {
#pragma unroll
    for (int query = 0; query < block_queries; ++query) {
        sums[0][query] += pair.first * factors.of[query];
        sums[1][query] += pair.second * factors.of[query];
    }
}

/// One thread's view of its block's work. blockIdx.x picks the token and queries, y the cache head and z the split.
class QueryBlock {
public:
    MOE_DEVICE QueryBlock(const SplitAttention& job, const SplitAttention::Task& task)
        : job_(job), task_(task), cache_(job.attention.cache), shared_(*shared_memory<SharedTile>()) {}

    MOE_DEVICE void run() {
        load_queries();
        __syncthreads();
        for (int start = task_.begin; start < task_.end; start += tile_positions) {
            const int count = min(tile_positions, task_.end - start);
            score(start, count);
            __syncthreads();
            soften(job_.attention.first_visible(task_.slot.position) - start, count);
            __syncthreads();
            gather(start, count);
            __syncthreads();
        }
        write_entries(sums_);  // which leaves each sum in entry `stripe * padded_width + column`
        __syncthreads();
        store();
    }

private:
    /// A narrow head leaves threads over when gathering, so they form stripes that take turns with the positions.
    MOE_DEVICE int stripes() const { return 2 * block_threads / cache_.padded_width(); }

    /// A tile may run over the end of a ring, once.
    MOE_DEVICE int wrapped(int place) const { return place < cache_.capacity ? place : place - cache_.capacity; }

    /// Spare queries of a ragged block repeat its last one, and are not stored.
    MOE_DEVICE void load_queries() {
        const int width = job_.width();
        const float* first = job_.attention.queries[task_.token] + task_.first_head * width;
        for (int column = threadIdx.x; column < cache_.blocks() * cache_block_values; column += block_threads) {
            PerQuery<block_queries> values;
#pragma unroll
            for (int query = 0; query < block_queries; ++query) {
                const int index = min(query, task_.queries - 1) * width + column;
                values.of[query] = column < width ? first[index] * job_.attention.scale : 0;
            }
            shared_.queries[column] = values;
        }
    }

    MOE_DEVICE void write_entries(const PairSums& sums) {
#pragma unroll
        for (int query = 0; query < block_queries; ++query) {
            shared_.entries[2 * threadIdx.x].of[query] = sums[0][query];
            shared_.entries[2 * threadIdx.x + 1].of[query] = sums[1][query];
        }
    }

    MOE_DEVICE void score(int start, int count) {
        if (2 * static_cast<int>(threadIdx.x) >= count) {
            return;
        }
        const int position = cache_.place_of(start + 2 * threadIdx.x);
        const std::byte* keys = cache_.keys_of(task_.slot.sequence, blockIdx.y);
        PairSums scores = {};
        if (cache_.types.keys == CacheType::f16) {
            const uint16_t* halves = reinterpret_cast<const uint16_t*>(keys) + cache_.key_index(position, 0);
            for (int first = 0; first < cache_.padded_width(); first += load_batch) {
                uint32_t pairs[load_batch];
#pragma unroll
                for (int index = 0; index < load_batch; ++index) {
                    pairs[index] = load_halves(halves + (first + index) * tile_rows);
                }
#pragma unroll
                for (int index = 0; index < load_batch; ++index) {
                    accumulate(scores, pair_in(pairs[index]), shared_.queries[first + index]);
                }
            }
        }
        with_cache_format(cache_.types.keys,
                          [&](auto format) { score_rounded<decltype(format)>(keys, position, scores); });
        write_entries(scores);
    }

    template <class Format>
    MOE_DEVICE void score_rounded(const std::byte* keys, int position, PairSums& scores) {
        for (int block = 0; block < cache_.blocks(); ++block) {
            const TileRow<Format> place = tile_row<Format>(keys, cache_.blocks(), position, block);
            const Neighbour<Format, 2> even = {place, 0};
            const Neighbour<Format, 2> odd = {place, 1};
            const GroupScale even_scale = group_scale<Format>(even, 0);
            const GroupScale odd_scale = group_scale<Format>(odd, 0);
#pragma unroll
            for (int quad = 0; quad < cache_block_values / 4; ++quad) {
                const uint32_t even_codes = Format::codes(even, quad);
                const uint32_t odd_codes = Format::codes(odd, quad);
#pragma unroll
                for (int index = 0; index < 4; ++index) {
                    accumulate(scores, {even_scale.value(even_codes, index), odd_scale.value(odd_codes, index)},
                               shared_.queries[block * cache_block_values + 4 * quad + index]);
                }
            }
        }
    }

    /// The positions before `first` lie outside the window.
    MOE_DEVICE void soften(int first, int count) {
        const int query = threadIdx.x / query_lanes;
        const int lane = threadIdx.x % query_lanes;
        float peak = softmax_.peak;
        for (int position = lane; position < count; position += query_lanes) {
            peak = position < first ? peak : fmaxf(peak, shared_.entries[position].of[query]);
        }
        peak = reduce_lanes<query_lanes>(peak, Maximum{});

        float total = 0;
        for (int position = lane; position < count; position += query_lanes) {
            float& entry = shared_.entries[position].of[query];
            entry = position < first ? 0 : expf(entry - peak);
            total += entry;
        }
        const float shrink = expf(softmax_.peak - peak);
        softmax_ = {peak, softmax_.total * shrink + reduce_lanes<query_lanes>(total, Sum{})};
        if (lane == 0) {
            shared_.shrink[query] = shrink;
            shared_.softmax[query] = softmax_;
        }
    }

    MOE_DEVICE void gather(int start, int count) {
        const int stripe = 2 * threadIdx.x / cache_.padded_width();
        const int column = 2 * threadIdx.x % cache_.padded_width();
        if (stripe >= stripes()) {
            return;
        }
#pragma unroll
        for (int query = 0; query < block_queries; ++query) {
            sums_[0][query] *= shared_.shrink[query];
            sums_[1][query] *= shared_.shrink[query];
        }
        const std::byte* values = cache_.values_of(task_.slot.sequence, blockIdx.y);
        const int origin = cache_.place_of(start);
        if (cache_.types.values == CacheType::f16) {
            const uint16_t* halves = reinterpret_cast<const uint16_t*>(values) + cache_.value_index(0, column);
            for (int first = stripe; first < count; first += load_batch * stripes()) {
                uint32_t pairs[load_batch];
#pragma unroll
                for (int index = 0; index < load_batch; ++index) {
                    const int place = wrapped(origin + min(first + index * stripes(), count - 1));
                    pairs[index] = load_halves(halves + place * cache_.padded_width());
                }
#pragma unroll
                for (int index = 0; index < load_batch; ++index) {
                    const int position = first + index * stripes();
                    accumulate(sums_, pair_in(position < count ? pairs[index] : 0),
                               shared_.entries[min(position, count - 1)]);
                }
            }
        }
        with_cache_format(cache_.types.values, [&](auto format) {
            gather_rounded<decltype(format)>(values, origin, count, stripe, column);
        });
    }

    template <class Format>
    MOE_DEVICE void gather_rounded(const std::byte* values, int origin, int count, int stripe, int column) {
        constexpr int together = 4;
        const int step = stripes() * together;
        for (int first = stripe * together; first < count; first += load_batch / together * step) {
            Pair pairs[load_batch];
#pragma unroll
            for (int index = 0; index < load_batch; ++index) {
                const int group_start = min(first + index / together * step, (count - 1) / together * together);
                const Neighbour<Format, together> block = {
                    tile_row<Format>(values, cache_.blocks(), wrapped(origin + group_start),
                                     column / cache_block_values),
                    index % together};
                const GroupScale scale = group_scale<Format>(block, 0);
                const uint32_t codes = Format::codes(block, column % cache_block_values / 4) >> (column % 4 * 8);
                pairs[index] = {scale.value(codes, 0), scale.value(codes, 1)};
            }
#pragma unroll
            for (int index = 0; index < load_batch; ++index) {
                const int position = first + index / together * step + index % together;
                accumulate(sums_, position < count ? pairs[index] : Pair{}, shared_.entries[min(position, count - 1)]);
            }
        }
    }

    MOE_DEVICE void store() {
        for (int query = 0; query < task_.queries; ++query) {
            const auto [softmax, sums] = job_.partial(task_.token, task_.first_head + query, blockIdx.z);
            if (threadIdx.x == 0) {
                *softmax = shared_.softmax[query];
            }
            for (int column = threadIdx.x; column < job_.width(); column += block_threads) {
                float sum = 0;
                for (int stripe = 0; stripe < stripes(); ++stripe) {
                    sum += shared_.entries[stripe * cache_.padded_width() + column].of[query];
                }
                sums[column] = sum;
            }
        }
    }

    const SplitAttention& job_;
    const SplitAttention::Task& task_;
    const KvCache& cache_;
    SharedTile& shared_;
    Softmax softmax_ = {-FLT_MAX, 0};  ///< of the query that this thread softens
    PairSums sums_ = {};               ///< of the columns that it gathers
};

__global__ void __launch_bounds__(block_threads, plain_blocks_per_processor) attend_kernel(SplitAttention job) {
    const SplitAttention::Task task = job.task(blockIdx.x, blockIdx.y, blockIdx.z);
    if (task.begin < task.end) {
        QueryBlock(job, task).run();
    }
}

}  // namespace

void attend_in_single_precision(const Stream& stream, const SplitAttention& job) {
    const Grid grid = {dim3(job.query_blocks(), job.attention.cache.heads, job.splits), dim3(block_threads),
                       sizeof(SharedTile)};
    launch(stream, "attend_kernel", attend_kernel, grid, job);
}

}  // namespace moe::gpu
