// What kernels share: launching, reductions and activations.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "core/formats/floats.h"
#include "gpu/kernels/kernels.h"
#include "gpu/kernels/platform.cuh"

namespace moe::gpu {

constexpr int warp_lanes = 32;

struct Grid {
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes = 0;
};

template <class... Parameters>
cudaError_t try_launch(const Stream& stream, void (*kernel)(Parameters...), const Grid& grid,
                       std::type_identity_t<Parameters>... arguments) {
    cudaLaunchConfig_t config{};
    config.gridDim = grid.blocks;
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream.select();
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class... Parameters>
void launch(const Stream& stream, const char* name, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
    stream.check(try_launch(stream, kernel, grid, arguments...), name);
}

/// Whole warps, enough for a thread to each item, up to 256 threads.
inline int threads_for(int items) {
    return std::min(round_up(items, warp_lanes), 256);
}

/// A thread for each value of some rows, and a few to spare. It finds its value at `grid_row` and `grid_column`.
inline Grid thread_per_value(int rows, int width) {
    const int threads = threads_for(width);
    return {dim3(rows, divide_up(width, threads)), dim3(threads)};
}

MOE_DEVICE int grid_row() {
    return static_cast<int>(blockIdx.x);
}

MOE_DEVICE int grid_column() {
    return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
}

/// Within a block of one or two dimensions.
MOE_DEVICE int thread_number() {
    return static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
}

/// The value held by the lane whose number differs from this one's in the given bits. The whole warp takes part.
template <class T>
MOE_DEVICE T from_partner(T value, int lane_bits) {
    return __shfl_xor_sync(0xffffffffU, value, lane_bits);
}

/// For the host's memory, which may have changed within a graph while a line of it lay in the GPU's L2 cache.
template <class T>
MOE_DEVICE T load_afresh(const T* address) {
    return __ldcv(address);
}

/// For what another block of the same launch wrote, which this multiprocessor's L1 cache knows nothing of.
template <class T>
MOE_DEVICE T load_from_other_block(const T* address) {
    return __ldcg(address);
}

/// Tells the last of some thread blocks to come here that it is the last, so that it can finish what they all wrote
/// with no launch of its own. The whole block calls this. The ticket starts at zero, and is left at zero.
MOE_DEVICE bool is_last_to_arrive(uint32_t* ticket, int blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (thread_number() == 0) {
        is_last = atomicInc(ticket, blocks - 1) == static_cast<uint32_t>(blocks - 1);
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

struct Sum {
    template <class T>
    MOE_DEVICE T operator()(T left, T right) const {
        return left + right;
    }
};

struct Maximum {
    MOE_DEVICE float operator()(float left, float right) const { return fmaxf(left, right); }
};

/// Combines the values of every `Step`th of each `Lanes` neighbouring lanes, and gives those lanes the result.
template <int Lanes, int Step = 1, class T, class Combine>
MOE_DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
    for (int distance = Lanes / 2; distance >= Step; distance /= 2) {
        value = combine(value, from_partner(value, distance));
    }
    return value;
}

/// A block for each of `count` tasks, whose threads share `width` values and call `reduce_block`.
inline Grid block_per_reduction(int count, int width) {
    return {dim3(count), dim3(threads_for(divide_up(width, 4)))};
}

/// A barrier must lie between two calls.
template <class Combine>
MOE_DEVICE float reduce_block(float value, Combine combine) {
    __shared__ float of_warp[warp_lanes];
    value = reduce_lanes<warp_lanes>(value, combine);
    if (threadIdx.x % warp_lanes == 0) {
        of_warp[threadIdx.x / warp_lanes] = value;
    }
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / warp_lanes; ++warp) {
        value = combine(value, of_warp[warp]);
    }
    return value;
}

MOE_DEVICE float sigmoid(float value) {
    return __fdividef(1, 1 + expf(-value));
}

MOE_DEVICE float silu(float value) {
    return value * sigmoid(value);
}

MOE_DEVICE float softplus(float value) {
    constexpr float linear_from = 20;
    return value > linear_from ? value : log1pf(expf(value));
}

/// What an RMS norm multiplies by, besides its weights.
MOE_DEVICE float norm_factor(float squares, const Norm& norm) {
    return rsqrtf(__fdividef(squares, static_cast<float>(norm.width)) + norm.epsilon);
}

/// The weight of attention's highest score. It keeps a long tail of small weights clear of half precision's subnormals.
constexpr int peak_weight_exponent = 14;
constexpr float peak_weight = 1 << peak_weight_exponent;
constexpr float log2_of_e = 1.44269504F;

/// Unlike `fminf`, it keeps a NaN.
MOE_DEVICE float at_most(float value, float limit) {
    return value > limit ? limit : value;
}

MOE_DEVICE float within(float value, float limit) {
    return -at_most(-at_most(value, limit), limit);
}

MOE_DEVICE float activate(Activation activation, float value, float gate) {
    const auto [kind, limit] = activation;
    if (kind == Activation::silu || kind == Activation::sigmoid) {
        return value * (kind == Activation::silu ? silu(gate) : sigmoid(gate));
    }
    if (kind == Activation::clamped_silu) {
        const float opening = at_most(gate, clamped_silu_limit);
        return (within(value, clamped_silu_limit) + 1) * opening * sigmoid(clamped_silu_slope * opening);
    }
    if (kind == Activation::gelu) {
        return value * gate * sigmoid(gelu_slope * gate * (1 + gelu_cubic * gate * gate));
    }
    return within(value, limit) * at_most(silu(kind == Activation::limited_gate ? at_most(gate, limit) : gate), limit);
}

MOE_DEVICE float bias_at(const SlicedMatrix& bias, const std::byte* expert, int index) {
    return bias.rows == 0 ? 0 : F32::value(bias.place_of(expert, index, 0).block<F32>());
}

/// A thread for each of a head's `numbers` calls this.
MOE_DEVICE void store_in_cache(const KvCache& cache, bool is_key, TokenSlot slot, int head, int column,
                               const float* numbers) {
    std::byte* target = is_key ? cache.keys_of(slot.sequence, head) : cache.values_of(slot.sequence, head);
    cache.store(is_key ? cache.types.keys : cache.types.values, is_key, target, cache.place_of(slot.position), column,
                numbers);
}

/// One of a few arguments. Indexing them by a variable would copy them all to local memory first.
template <class T, size_t Size>
MOE_DEVICE T pick(const T (&arguments)[Size], unsigned index) {
    T picked = arguments[0];
#pragma unroll
    for (unsigned other = 1; other < Size; ++other) {
        if (other == index) {
            picked = arguments[other];
        }
    }
    return picked;
}

}  // namespace moe::gpu
