// Rounds activations to 8 bits, for products with quantised weights.
#pragma once

#include "gpu/kernels/common.cuh"

namespace moe::gpu {

static_assert(rounding_block == warp_lanes);

constexpr float largest_code = 127;

/// A NaN has no code, so it spoils its block's scale instead.
MOE_DEVICE float size_of_input(float value) {
    return isnan(value) ? INFINITY : fabsf(value);
}

/// `peak` is the largest size in the value's block.
MOE_DEVICE int code_of_input(float value, float peak) {
    // A block whose values are all smaller becomes zero, because the inverse of its scale could overflow.
    constexpr float smallest_peak = 1e-30F;
    return __float2int_rn(value * (peak > smallest_peak ? largest_code / peak : 0));
}

/// Each lane of a warp brings one value of the block.
MOE_DEVICE void round_in_warp(float value, RoundedBlock& block) {
    const float peak = reduce_lanes<warp_lanes>(size_of_input(value), Maximum{});
    const int code = code_of_input(value, peak);
    const int half_sum = reduce_lanes<warp_lanes / 2>(code, Sum{});
    const int sum = half_sum + from_partner(half_sum, warp_lanes / 2);
    const int lane = thread_number() % warp_lanes;
    reinterpret_cast<ActivationCode*>(block.words)[lane] = activation_code(code, lane);
    if (lane == 0) {
        const float scale = peak / largest_code;
        block.scale = scale / dot_factor;
        block.sum = scale * static_cast<float>(sum);
        block.first_sum = scale * static_cast<float>(half_sum);
    }
}

/// Writes one value of a product's input, and rounds it too if the input has a rounded form. In that case the whole
/// warp calls this, for the 32 columns of one block.
MOE_DEVICE void store_input(const VectorOutput& output, int row, int column, float value) {
    output.floats[row][column] = value;
    if (output.rounded.data != nullptr) {
        round_in_warp(value, output.rounded[row][column / rounding_block]);
    }
}

}  // namespace moe::gpu
