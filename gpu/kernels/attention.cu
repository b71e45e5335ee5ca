// Attention for decoding, in single precision and with a running softmax, so that no score leaves shared memory.
//
// A thread block takes up to 8 query heads of one token that read the same cache head, and walks that head in tiles
// of 256 positions. For each tile it
//
//   scores    a thread takes two positions, and meets every query
//   softens   a few lanes take one query, and turn its scores into weights
//   gathers   a thread takes two columns of the values, again for every query
//
// When there are too few such blocks to fill the card, the context is split among more, and their results are merged.
#include <cfloat>

#include "gpu/kernels/common.cuh"
#include "libmoe/core/formats/formats.h"

namespace moe::gpu {
namespace {

constexpr int block_threads = 128;
constexpr int query_lanes = block_threads / block_queries;
static_assert(tile_positions == 2 * block_threads && max_head_width <= 2 * block_threads);

struct Job {
    Attention attention;
    const TokenSlot* slots;
    int splits = 1;
    float* partials = nullptr;  ///< [token][query head][split]: a `Softmax` and then a head of weighted sums

    MOE_HOST_DEVICE int width() const { return attention.cache.head_width; }
    MOE_HOST_DEVICE int query_heads() const { return attention.queries.width / width(); }
    MOE_HOST_DEVICE int group_heads() const { return query_heads() / attention.cache.heads; }
    MOE_HOST_DEVICE int token_blocks() const { return divide_up(group_heads(), block_queries); }
};

MOE_DEVICE Softmax& partial_of(const Job& job, int token, int head, int split) {
    const int index = (token * job.query_heads() + head) * job.splits + split;
    return *reinterpret_cast<Softmax*>(job.partials + index * partial_floats(job.width()));
}

MOE_DEVICE float* sums_after(Softmax& partial) {
    return reinterpret_cast<float*>(&partial + 1);
}

struct Pair {
    float first;
    float second;
};

MOE_DEVICE Pair load_pair(const uint16_t* halves) {
    const uint32_t bits = *reinterpret_cast<const uint32_t*>(halves);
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
    MOE_DEVICE explicit QueryBlock(const Job& job)
        : job_(job),
          cache_(job.attention.cache),
          shared_(*shared_memory<SharedTile>()),
          token_(blockIdx.x / job.token_blocks()),
          slot_(job.slots[token_]) {
        const int first_query = blockIdx.x % job.token_blocks() * block_queries;
        first_head_ = blockIdx.y * job.group_heads() + first_query;
        queries_ = min(block_queries, job.group_heads() - first_query);
    }

    MOE_DEVICE void run() {
        const int first = job_.attention.first_read(slot_.position);
        const int share = round_up(divide_up(slot_.position + 1 - first, job_.splits), tile_positions);
        const int begin = first + blockIdx.z * share;
        const int end = min(begin + share, slot_.position + 1);
        if (begin >= end) {
            store_nothing();
            return;
        }
        load_queries();
        start_from_sink();
        __syncthreads();
        for (int start = begin; start < end; start += tile_positions) {
            const int count = min(tile_positions, end - start);
            score(start, count);
            __syncthreads();
            soften(job_.attention.first_visible(slot_.position) - start, count);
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

    /// Spare queries of a ragged block repeat its last one, and are not stored.
    MOE_DEVICE void load_queries() {
        const int width = job_.width();
        for (int query = 0; query < block_queries; ++query) {
            const float* source = job_.attention.queries[token_] + (first_head_ + min(query, queries_ - 1)) * width;
            for (int column = threadIdx.x; column < cache_.blocks() * cache_block_values; column += block_threads) {
                shared_.queries[column].of[query] = column < width ? source[column] * job_.attention.scale : 0;
            }
        }
    }

    MOE_DEVICE void start_from_sink() {
        if (job_.attention.sinks != nullptr && blockIdx.z == 0) {
            const int query = threadIdx.x / query_lanes;
            softmax_ = {job_.attention.sinks[first_head_ + min(query, queries_ - 1)], 1};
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
        const int position = start + 2 * threadIdx.x;
        const std::byte* keys = cache_.keys_of(slot_.sequence, blockIdx.y);
        PairSums scores = {};
        if (cache_.types.keys == CacheType::f16) {
            const uint16_t* halves = reinterpret_cast<const uint16_t*>(keys) + cache_.key_index(position, 0);
#pragma unroll 8
            for (int column = 0; column < job_.width(); ++column) {
                accumulate(scores, load_pair(halves + column * tile_rows), shared_.queries[column]);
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
        const std::byte* values = cache_.values_of(slot_.sequence, blockIdx.y);
        if (cache_.types.values == CacheType::f16) {
            const uint16_t* halves = reinterpret_cast<const uint16_t*>(values) + cache_.value_index(start, column);
#pragma unroll 8
            for (int position = stripe; position < count; position += stripes()) {
                accumulate(sums_, load_pair(halves + position * cache_.padded_width()), shared_.entries[position]);
            }
        }
        with_cache_format(cache_.types.values,
                          [&](auto format) { gather_rounded<decltype(format)>(values, start, count, stripe, column); });
    }

    template <class Format>
    MOE_DEVICE void gather_rounded(const std::byte* values, int start, int count, int stripe, int column) {
        constexpr int together = 4;
#pragma unroll 2
        for (int first = stripe * together; first < count; first += stripes() * together) {
            const TileRow<Format> place =
                tile_row<Format>(values, cache_.blocks(), start + first, column / cache_block_values);
            Pair pairs[together];
#pragma unroll
            for (int number = 0; number < together; ++number) {
                const Neighbour<Format, together> block = {place, number};
                const GroupScale scale = group_scale<Format>(block, 0);
                const uint32_t codes = Format::codes(block, column % cache_block_values / 4) >> (column % 4 * 8);
                pairs[number] = {scale.value(codes, 0), scale.value(codes, 1)};
            }
#pragma unroll
            for (int number = 0; number < together; ++number) {
                if (first + number < count) {
                    accumulate(sums_, pairs[number], shared_.entries[first + number]);
                }
            }
        }
    }

    MOE_DEVICE void store() {
        for (int query = 0; query < queries_; ++query) {
            const Softmax softmax = shared_.softmax[query];
            float* target = job_.attention.output[token_] + (first_head_ + query) * job_.width();
            float factor = 1 / softmax.total;
            if (job_.splits > 1) {
                Softmax& partial = partial_of(job_, token_, first_head_ + query, blockIdx.z);
                if (threadIdx.x == 0) {
                    partial = softmax;
                }
                target = sums_after(partial);
                factor = 1;
            }
            for (int column = threadIdx.x; column < job_.width(); column += block_threads) {
                float sum = 0;
                for (int stripe = 0; stripe < stripes(); ++stripe) {
                    sum += shared_.entries[stripe * cache_.padded_width() + column].of[query];
                }
                target[column] = sum * factor;
            }
        }
    }

    /// For a split that lies past the end of the sequence.
    MOE_DEVICE void store_nothing() {
        const int query = threadIdx.x;
        if (query < queries_) {
            partial_of(job_, token_, first_head_ + query, blockIdx.z) = softmax_;
        }
    }

    const Job& job_;
    const KvCache& cache_;
    SharedTile& shared_;
    int token_;
    TokenSlot slot_;
    int first_head_;
    int queries_;
    Softmax softmax_ = {-FLT_MAX, 0};  ///< of the query that this thread softens
    PairSums sums_ = {};               ///< of the columns that it gathers
};

__global__ void __launch_bounds__(block_threads) attend_kernel(Job job) {
    QueryBlock(job).run();
}

/// A thread for each value of the output.
__global__ void merge_splits_kernel(Job job) {
    const int token = grid_row();
    const int head = grid_column() / job.width();
    const int column = grid_column() % job.width();
    if (head >= job.query_heads()) {
        return;
    }
    float peak = -FLT_MAX;
    for (int split = 0; split < job.splits; ++split) {
        peak = fmaxf(peak, partial_of(job, token, head, split).peak);
    }
    float sum = 0;
    float total = 0;
    for (int split = 0; split < job.splits; ++split) {
        Softmax& partial = partial_of(job, token, head, split);
        if (partial.total != 0) {
            const float weight = expf(partial.peak - peak);
            sum += weight * sums_after(partial)[column];
            total += weight * partial.total;
        }
    }
    job.attention.output[token][grid_column()] = sum / total;
}

}  // namespace

void attend_token_by_token(const Stream& stream, const Attention& attention, const TokenSlot* slots,
                           std::span<float> partials) {
    Job job = {attention, slots};
    const Rows& output = attention.output;
    const int query_blocks = output.count * job.token_blocks();
    const size_t split_floats = static_cast<size_t>(output.count) * job.query_heads() * partial_floats(job.width());
    const int capacity = attention.cache.capacity;
    const int longest = attention.window == 0 ? capacity : std::min(capacity, attention.window + tile_rows);
    const int splits = std::min({useful_splits(longest), wanted_blocks / (query_blocks * attention.cache.heads),
                                 static_cast<int>(partials.size() / split_floats)});
    if (splits > 1) {
        job.splits = splits;
        job.partials = partials.data();
    }
    const Grid grid = {dim3(query_blocks, attention.cache.heads, job.splits), dim3(block_threads), sizeof(SharedTile)};
    launch(stream, "attend_kernel", attend_kernel, grid, job);
    if (splits > 1) {
        launch(stream, "merge_splits_kernel", merge_splits_kernel, thread_per_value(output.count, output.width), job);
    }
}

}  // namespace moe::gpu
