// Attention for prompts in one kernel, which never writes its scores out.
//
// A thread block has 64 queries of one cache head, token by token, and each warp keeps 16 of them in registers. The
// keys and values pass through shared memory as halves, a tile at a time. Each arrives while the other is in use:
//
//   load       | values 0 | keys 1           | values 1 |
//   compute    | score 0  | soften, gather 0 | score 1  |
#include <cfloat>
#include <climits>

#include "gpu/kernels/fragments.cuh"
#include "gpu/kernels/row_products.cuh"

namespace moe::gpu {
namespace {

constexpr int prompt_warps = prompt_block_queries / 16;
constexpr int prompt_threads = prompt_warps * warp_lanes;
/// Eight halves: what a lane copies, and a row of `load_matrices`.
using Chunk = uint4;

/// Keys or values of one head in shared memory. Positions past the last and columns past the head's repeat ones that
/// exist. The padding of both forms spreads each access over all banks.
template <int Width>
union CacheTile {
    /// The widest heads leave the registers room for the scores of few.
    static constexpr int positions = Width == 256 ? 16 : 8192 / Width;
    static constexpr int chunks = Width / 8;

    Chunk rows[positions][chunks + 1];
    Chunk columns[positions / 8][Width + 4];  ///< of eight positions each, as F16 keys lie

    MOE_DEVICE void copy_columns(const KvCache& cache, const std::byte* head, int start, int last) {
#pragma unroll
        for (int first = 0; first < positions * chunks; first += prompt_threads) {
            const int panel = first / (2 * Width);
            const int column = first / 2 % Width + thread_number() / 2;
            const int octet = thread_number() % 2;
            const int index = min(start / tile_rows + panel, last / tile_rows) * cache.padded_width() +
                              min(column, cache.padded_width() - 1);
            start_copy(&columns[2 * panel + octet][column], reinterpret_cast<const Chunk*>(head) + octet + 2LL * index);
        }
    }

    MOE_DEVICE void copy_rows(const KvCache& cache, const std::byte* head, int start, int last) {
        const int chunk = thread_number() % chunks;
        const int row_chunks = cache.padded_width() / 8;
        const Chunk* source = reinterpret_cast<const Chunk*>(head) + min(chunk, row_chunks - 1);
#pragma unroll
        for (int first = 0; first < positions; first += prompt_threads / chunks) {
            const int row = first + thread_number() / chunks;
            start_copy(&rows[row][chunk], source + static_cast<int64_t>(min(start + row, last)) * row_chunks);
        }
    }

    MOE_DEVICE void unpack_rows(const KvCache& cache, CacheType type, const std::byte* head, int start, int last) {
        __builtin_assume(__isGlobal(head));
        const int row = thread_number() % positions;
        with_cache_format(type, [&]<class Format>(Format) {
#pragma unroll
            for (int first = 0; first < Width / cache_block_values; first += prompt_threads / positions) {
                const int block = first + thread_number() / positions;
                unpack_block(
                    tile_row<Format>(head, cache.blocks(), min(start + row, last), min(block, cache.blocks() - 1)),
                    &rows[row][block * cache_block_values / 8]);
            }
        });
    }

private:
    template <class Format>
    static MOE_DEVICE void unpack_block(TileRow<Format> source, Chunk* target) {
        const LoadedBlock<Format> block(source);
        const HalfUnpacker unpacker(group_scale<Format>(block, 0));
#pragma unroll
        for (int chunk = 0; chunk < cache_block_values / 8; ++chunk) {
            const auto [first, second] = read_octet<Format>(block, 0, chunk);
            target[chunk] = {unpacker.pair(first, 0), unpacker.pair(first, 1), unpacker.pair(second, 0),
                             unpacker.pair(second, 1)};
        }
    }
};

/// What one thread block has to do. It lies in shared memory, which leaves the registers to the queries and sums.
struct PromptTask {
    KvCache cache;  ///< from the block's head on
    int begin;      ///< a position at which a panel of the cache starts
    int last;
    int first_seen_by_all;
    int last_seen_by_all;
};

template <int Width>
struct PromptMemory {
    union {
        CacheTile<Width> tiles[2];
        Chunk queries[prompt_block_queries][Width / 8 + 1];  ///< on their way into the registers
    };
    PromptTask task;
};

/// One lane's view of its block's work. It has two queries, g and g + 8 of its warp's.
template <int Width, bool KeysAreHalves>
class PromptBlock {
public:
    MOE_DEVICE PromptBlock(const SplitAttention& job, const Run& run) : job_(job), run_(run) {}

    MOE_DEVICE void run() {
        if (thread_number() == 0) {
            task() = find_task();
        }
        load_queries();
        __syncthreads();
        load_keys(min(task().begin, task().last) & -tile_rows);
#pragma unroll 1
        for (int start = task().begin; start <= task().last; start += positions) {
            float scores[positions / 8][4] = {};
            finish_copies();
            __syncthreads();
            load_values(start);
            score(scores);
            finish_copies();
            __syncthreads();
            if (start + positions <= task().last) {
                load_keys(start + positions);
            }
            if (start < task().first_seen_by_all || start + positions - 1 > task().last_seen_by_all) {
                hide(scores, start);
            }
            soften(scores);
            gather(scores);
        }
        finish_copies();
        store();
    }

private:
    using Tile = CacheTile<Width>;
    static constexpr int positions = Tile::positions;
    using Scores = float[positions / 8][4];

    static MOE_DEVICE PromptMemory<Width>& memory() {
        return *shared_memory<PromptMemory<Width>>();
    }
    static MOE_DEVICE Tile& keys() {
        return memory().tiles[0];
    }
    static MOE_DEVICE Tile& values() {
        return memory().tiles[1];
    }
    static MOE_DEVICE PromptTask& task() {
        return memory().task;
    }

    /// The last queries see the most, and so start first.
    static MOE_DEVICE int first_query() {
        return (gridDim.x - 1 - blockIdx.x) * prompt_block_queries;
    }
    static MOE_DEVICE int own_query(int second) {
        return first_query() + 16 * threadIdx.y + lane_g() + 8 * second;
    }

    /// Spare queries of a ragged block count as the last token's, and are not stored.
    MOE_DEVICE int token_of(int query) const {
        return min(query / job_.group_heads(), run_.count - 1);
    }
    MOE_DEVICE int position_of(int query) const {
        return run_.first_position + token_of(query);
    }
    MOE_DEVICE int head_of(int query) const {
        return blockIdx.y * job_.group_heads() + query % job_.group_heads();
    }

    MOE_DEVICE PromptTask find_task() const {
        const Attention& attention = job_.attention;
        const int first_position = position_of(first_query());
        const int last_position = position_of(first_query() + prompt_block_queries - 1);
        const int first_read = attention.first_read(first_position);
        const int length = round_up(divide_up(last_position + 1 - first_read, job_.splits), positions);
        const int begin = first_read + blockIdx.z * length;
        KvCache cache = attention.cache;
        cache.keys = cache.keys_of(run_.sequence, blockIdx.y);
        cache.values = cache.values_of(run_.sequence, blockIdx.y);
        return {cache, begin, min(begin + length - 1, last_position), attention.first_visible(last_position),
                first_position};
    }

    MOE_DEVICE void load_keys(int start) const {
        const KvCache cache = task().cache;
        if constexpr (KeysAreHalves) {
            keys().copy_columns(cache, cache.keys, start, task().last);
        } else {
            keys().unpack_rows(cache, cache.types.keys, cache.keys, start, task().last);
        }
    }

    MOE_DEVICE void load_values(int start) const {
        if (const KvCache cache = task().cache; cache.types.values == CacheType::f16) {
            values().copy_rows(cache, cache.values, start, task().last);
        } else {
            values().unpack_rows(cache, cache.types.values, cache.values, start, task().last);
        }
    }

    MOE_DEVICE void load_queries() {
#pragma unroll 4
        for (int row = 16 * threadIdx.y; row < 16 * (threadIdx.y + 1); ++row) {
            const int query = first_query() + row;
            const float* source = job_.attention.queries[token_of(query)] + head_of(query) * job_.width();
            const auto value = [&](int column) {
                return source[min(column, job_.width() - 1)] * (column < job_.width() ? job_.attention.scale : 0);
            };
#pragma unroll
            for (int first = 0; first < Width / 2; first += warp_lanes) {
                const int pair = first + threadIdx.x;
                reinterpret_cast<uint32_t*>(memory().queries[row])[pair] =
                    pack_halves(value(2 * pair), value(2 * pair + 1));
            }
        }
        __syncthreads();
#pragma unroll
        for (int step = 0; step < Width / 16; ++step) {
            load_matrices(queries_[step].words,
                          &memory().queries[16 * threadIdx.y + threadIdx.x % 16][2 * step + threadIdx.x / 16]);
        }
        own_positions_[0] = position_of(own_query(0));
        own_positions_[1] = position_of(own_query(1));
    }

    MOE_DEVICE void score(Scores& scores) const {
#pragma unroll
        for (int column = 0; column < Width; column += 32) {
#pragma unroll
            for (int octet = 0; octet < positions / 8; ++octet) {
                uint32_t words[4] = {};
                if constexpr (KeysAreHalves) {
                    load_transposed_matrices(words, &keys().columns[octet][column + threadIdx.x]);
                } else {
                    load_matrices(words, &keys().rows[8 * octet + threadIdx.x % 8][column / 8 + threadIdx.x / 8]);
                }
                multiply_tiles(scores[octet], queries_[column / 16].words, {words[0], words[1]});
                multiply_tiles(scores[octet], queries_[column / 16 + 1].words, {words[2], words[3]});
            }
        }
    }

    /// Removes the positions that a query may not see.
    MOE_DEVICE void hide(Scores& scores, int start) const {
        const unsigned window = job_.attention.window == 0 ? INT_MAX : job_.attention.window;
#pragma unroll
        for (int octet = 0; octet < positions / 8; ++octet) {
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                const unsigned age = own_positions_[index / 2] - start - 2 * lane_t() - (8 * octet + index % 2);
                scores[octet][index] = age < window ? scores[octet][index] : -INFINITY;
            }
        }
    }

    MOE_DEVICE void soften(Scores& scores) {
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            float peak = softmaxes_[second].peak;
#pragma unroll
            for (const float(&four)[4] : scores) {
                peak = fmaxf(peak, fmaxf(four[2 * second], four[2 * second + 1]));
            }
            peak = reduce_lanes<4>(peak, Maximum{});
            const float shrink = power_of_two((softmaxes_[second].peak - peak) * log2_of_e);
            float total = softmaxes_[second].total * shrink;
#pragma unroll
            for (int index = 0; index < positions / 4; ++index) {
                float& score = scores[index / 2][2 * second + index % 2];
                score = power_of_two((score - peak) * log2_of_e + peak_weight_exponent);
                total += score;
            }
            softmaxes_[second] = {peak, total};
#pragma unroll
            for (float(&sums)[4] : sums_) {
                sums[2 * second] *= shrink;
                sums[2 * second + 1] *= shrink;
            }
        }
    }

    MOE_DEVICE void gather(const Scores& weights) {
#pragma unroll
        for (int octet = 0; octet < positions / 8; octet += 2) {
            const Operand sixteen = operand_of(weights[octet], weights[octet + 1]);
#pragma unroll
            for (int chunk = 0; chunk < Tile::chunks; chunk += 2) {
                uint32_t words[4] = {};
                load_transposed_matrices(words, &values().rows[8 * octet + threadIdx.x % 16][chunk + threadIdx.x / 16]);
                multiply_tiles(sums_[chunk], sixteen.words, {words[0], words[1]});
                multiply_tiles(sums_[chunk + 1], sixteen.words, {words[2], words[3]});
            }
        }
    }

    /// To the output, or else as one of several splits.
    MOE_DEVICE void store() const {
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            const float peak = softmaxes_[second].peak;
            const float total = reduce_lanes<4>(softmaxes_[second].total, Sum{});
            const int query = own_query(second);
            if (query >= run_.count * job_.group_heads()) {
                continue;
            }
            const int head = head_of(query);
            float* target = job_.attention.output[token_of(query)] + head * job_.width();
            float factor = 1 / peak_weight;
            if (job_.splits > 1) {
                const SplitAttention::Partial partial = job_.partial(token_of(query), head, blockIdx.z);
                *partial.softmax = {peak, total / peak_weight};
                target = partial.sums;
            } else {
                const float* sinks = job_.attention.sinks;
                factor = __fdividef(1, total + (sinks == nullptr ? 0 : peak_weight * expf(sinks[head] - peak)));
            }
#pragma unroll
            for (int index = 0; index < 2 * Tile::chunks; ++index) {
                if (const int column = index / 2 * 8 + 2 * lane_t() + index % 2; column < job_.width()) {
                    target[column] = sums_[index / 2][2 * second + index % 2] * factor;
                }
            }
        }
    }

    const SplitAttention& job_;
    const Run& run_;
    Operand queries_[Width / 16] = {};
    int own_positions_[2];
    Softmax softmaxes_[2] = {{-FLT_MAX, 0}, {-FLT_MAX, 0}};  ///< their totals are of this lane's positions
    float sums_[Tile::chunks][4] = {};
};

/// blockIdx.x picks the queries, y is the cache head, and z the split.
template <int Width, bool KeysAreHalves>
__global__ void __launch_bounds__(prompt_threads, prompt_blocks_per_processor)
    prompt_attention_kernel(SplitAttention job, Run run) {
    if constexpr (has_tensor_cores) {
        PromptBlock<Width, KeysAreHalves>(job, run).run();
    }
}

template <int Width>
void launch_prompt_attention(const Stream& stream, const SplitAttention& job, const Run& run) {
    const KvCache& cache = job.attention.cache;
    const Grid grid = {dim3(divide_up(run.count * job.group_heads(), prompt_block_queries), cache.heads, job.splits),
                       dim3(warp_lanes, prompt_warps), sizeof(PromptMemory<Width>)};
    launch(stream, "prompt_attention_kernel",
           cache.types.keys == CacheType::f16 ? prompt_attention_kernel<Width, true>
                                              : prompt_attention_kernel<Width, false>,
           grid, job, run);
}

}  // namespace

void attend_to_prompt(const Stream& stream, const SplitAttention& job, const Run& run) {
    static_assert(max_head_width == 256);
    (job.width() <= 64    ? launch_prompt_attention<64>
     : job.width() <= 128 ? launch_prompt_attention<128>
                          : launch_prompt_attention<256>)(stream, job, run);
}

}  // namespace moe::gpu
