// Attention for decoding, on the tensor cores. Up to 16 query heads of one cache head are the rows of every product,
// so the cache is read once, in its own type, and straight into registers.
//
// A thread block walks its split in tiles of 64 positions, and each warp has 64 columns of the head. For each tile:
//
//   score     each warp multiplies its columns of the queries and keys, and the warps add up their parts
//   soften    each warp turns the same scores into weights, under a running softmax
//   gather    each warp multiplies the weights by its columns of the values
#include <cfloat>

#include "gpu/gpu.h"
#include "gpu/kernels/cache_tiles.cuh"

namespace moe::gpu {
namespace {

constexpr int max_warps = max_head_width / cache_tile_size;

/// One lane's view of its block's work. It has two queries, g and g + 8, and 16 positions of a tile, from 16t on.
template <class Keys, class Values>
class TensorBlock {
public:
    MOE_DEVICE TensorBlock(const SplitAttention& job, const SplitAttention::Task& task)
        : job_(job),
          task_(task),
          keys_at_(place_in(job.attention.cache.keys_of(task.slot.sequence, blockIdx.y))),
          values_at_(place_in(job.attention.cache.values_of(task.slot.sequence, blockIdx.y))) {}

    MOE_DEVICE void run() {
        keys_.load(keys_at_, task_.begin);
        values_.load(values_at_, task_.begin);
        load_queries();
        for (int start = task_.begin; start < task_.end; start += cache_tile_size) {
            const int next = start + cache_tile_size;
            Scores scores = {};
            score(scores);
            if (next < task_.end) {
                keys_.load(keys_at_, next);
            }
            add_warps(scores);
            soften(scores, start);
            gather(scores, start);
            if (next < task_.end) {
                values_.load(values_at_, next);
            }
        }
        store();
    }

private:
    /// Also the weights that they become.
    struct Scores {
        float of[tile_products][4];

        /// `query` is 0 or 1, and `offset` counts the lane's positions.
        MOE_DEVICE float& at(int query, int offset) { return of[offset % 8][2 * query + offset / 8]; }
    };

    MOE_DEVICE TilePlace place_in(const std::byte* head) const {
        return {job_.attention.cache, head,     static_cast<int>(threadIdx.y) * cache_tile_size,
                task_.end - 1,        lane_g(), lane_t()};
    }

    /// Spare queries of a ragged block repeat its last one, and are not stored.
    MOE_DEVICE void load_queries() {
#pragma unroll
        for (int query = 0; query < 2; ++query) {
            const int head = task_.first_head + min(lane_g() + 8 * query, task_.queries - 1);
            const float* source = job_.attention.queries[task_.token] + head * job_.width();
            const auto value = [&](int step, int index) {
                const int column = keys_at_.first_column + KeyTile<Keys>::column(step, lane_t(), index);
                return column < job_.width() ? source[column] * job_.attention.scale : 0;
            };
#pragma unroll
            for (int step = 0; step < tile_steps; ++step) {
                queries_[step][query] = pack_halves(value(step, 0), value(step, 1));
                queries_[step][2 + query] = pack_halves(value(step, 2), value(step, 3));
            }
        }
    }

    MOE_DEVICE void score(Scores& scores) const {
#pragma unroll
        for (int step = 0; step < tile_steps; ++step) {
#pragma unroll
            for (int product = 0; product < tile_products; ++product) {
                uint32_t keys[2];
                keys_.operand(keys_at_, step, product, keys);
                multiply_tiles(scores.of[product], queries_[step], keys);
            }
        }
    }

    /// All warps add in the same order, and so get the same bits.
    static MOE_DEVICE void add_warps(Scores& scores) {
        auto* parts = shared_memory<float4[tile_products][warp_lanes]>();
#pragma unroll
        for (int product = 0; product < tile_products; ++product) {
            const auto& [x, y, z, w] = scores.of[product];
            parts[threadIdx.y][product][threadIdx.x] = {x, y, z, w};
        }
        __syncthreads();
        scores = {};
#pragma unroll 1
        for (unsigned warp = 0; warp < blockDim.y; ++warp) {
#pragma unroll
            for (int product = 0; product < tile_products; ++product) {
                const float4 part = parts[warp][product][threadIdx.x];
                auto& [x, y, z, w] = scores.of[product];
                x += part.x;
                y += part.y;
                z += part.z;
                w += part.w;
            }
        }
        __syncthreads();
    }

    MOE_DEVICE void soften(Scores& scores, int start) {
        const int first = job_.attention.first_visible(task_.slot.position) - start - 16 * lane_t();
        const int end = task_.end - start - 16 * lane_t();
#pragma unroll
        for (int query = 0; query < 2; ++query) {
            float peak = softmaxes_[query].peak;
#pragma unroll
            for (int offset = 0; offset < 16; ++offset) {
                float& score = scores.at(query, offset);
                score = offset >= first && offset < end ? score : -INFINITY;
                peak = fmaxf(peak, score);
            }
            peak = reduce_lanes<4>(peak, Maximum{});
            const float shrink = __expf(softmaxes_[query].peak - peak);
            float total = softmaxes_[query].total * shrink;
#pragma unroll
            for (int offset = 0; offset < 16; ++offset) {
                float& score = scores.at(query, offset);
                score = half_to_float(float_to_half(peak_weight * __expf(score - peak)));
                total += score;
            }
            softmaxes_[query] = {peak, total};
#pragma unroll
            for (float(&sums)[4] : sums_) {
                sums[2 * query] *= shrink;
                sums[2 * query + 1] *= shrink;
            }
        }
    }

    MOE_DEVICE void gather(Scores& weights, int start) {
#pragma unroll
        for (int step = 0; step < tile_steps; ++step) {
            uint32_t pairs[4];
            FourWords rows[4];
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                const int offset = 4 * step + index / 2 * 2;
                pairs[index] = pack_halves(weights.at(index % 2, offset), weights.at(index % 2, offset + 1));
                rows[index] = values_.row(values_at_, start, step, index);
            }
#pragma unroll
            for (int product = 0; product < tile_products; ++product) {
                multiply_tiles(sums_[product], pairs,
                               {pair_of(rows[0], rows[1], product), pair_of(rows[2], rows[3], product)});
            }
        }
    }

    MOE_DEVICE void store() const {
#pragma unroll
        for (int query = 0; query < 2; ++query) {
            const float total = reduce_lanes<4>(softmaxes_[query].total, Sum{});
            if (lane_g() + 8 * query >= task_.queries) {
                continue;
            }
            const auto [softmax, sums] = job_.partial(task_.token, task_.first_head + lane_g() + 8 * query, blockIdx.z);
            if (threadIdx.y == 0 && lane_t() == 0) {
                *softmax = {softmaxes_[query].peak, total / peak_weight};
            }
#pragma unroll
            for (int index = 0; index < 2 * tile_products; ++index) {
                const int column =
                    values_at_.first_column + ValueTile<Values>::column(2 * lane_t() + index / 8, index % 8);
                if (column < job_.width()) {
                    sums[column] = sums_[index % 8][2 * query + index / 8] / peak_weight;
                }
            }
        }
    }

    const SplitAttention& job_;
    const SplitAttention::Task& task_;
    TilePlace keys_at_;
    TilePlace values_at_;
    KeyTile<Keys> keys_;
    ValueTile<Values> values_;
    uint32_t queries_[tile_steps][4];
    Softmax softmaxes_[2] = {{-FLT_MAX, 0}, {-FLT_MAX, 0}};  ///< their totals are of this lane's positions
    float sums_[tile_products][4] = {};
};

template <class Keys, class Values>
__global__ void __launch_bounds__(max_warps* warp_lanes, tensor_warps_per_processor / max_warps)
    tensor_attention_kernel(SplitAttention job) {
    const SplitAttention::Task task = job.task(blockIdx.x, blockIdx.y, blockIdx.z);
    if constexpr (has_tensor_cores) {
        if (task.begin < task.end) {
            TensorBlock<Keys, Values>(job, task).run();
        }
    }
}

template <class Visit>
void with_any_cache_format(CacheType type, const Visit& visit) {
    if (type == CacheType::f16) {
        visit(F16{});
    } else if (type == CacheType::q8_0) {
        visit(Q80{});
    } else if (type == CacheType::q5_1) {
        visit(Q51{});
    } else {
        visit(Q40{});
    }
}

}  // namespace

bool uses_tensor_code(const Stream& stream) {
    stream.select();
    void (*kernel)(SplitAttention) = tensor_attention_kernel<F16, F16>;
    cudaFuncAttributes attributes{};
    stream.check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)), "cudaFuncGetAttributes");
    return attributes.ptxVersion >= tensor_core_architecture;
}

void attend_on_tensor_cores(const Stream& stream, const SplitAttention& job) {
    const int warps = divide_up(job.width(), cache_tile_size);
    const Grid grid = {dim3(job.query_blocks(), job.attention.cache.heads, job.splits), dim3(warp_lanes, warps),
                       sizeof(float4) * tile_products * warp_lanes * warps};
    with_any_cache_format(job.attention.cache.types.keys, [&]<class Keys>(Keys) {
        with_any_cache_format(job.attention.cache.types.values, [&]<class Values>(Values) {
            launch(stream, "tensor_attention_kernel", tensor_attention_kernel<Keys, Values>, grid, job);
        });
    });
}

}  // namespace moe::gpu
