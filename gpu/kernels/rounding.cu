// Rounds activations to 8 bits, for products with quantised weights.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

constexpr int block_lanes = rounding_block / 4;
constexpr float largest_code = 127;
/// A block whose values are all smaller becomes zero, because the inverse of its scale could overflow.
constexpr float smallest_peak = 1e-30F;

/// A thread for each four values. Null gates leave the values as they are.
__global__ void round_kernel(ConstRows values, ConstRows gates, Activation activation, RowsOf<RoundedBlock> rounded) {
    const int first = grid_column() * 4;
    const bool inside = first < values.width;  // the others stay, to take part in the shuffles
    float quad[4] = {};
    float peak = 0;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        if (inside) {
            const float value = values[grid_row()][first + index];
            quad[index] = gates.data == nullptr ? value : activate(activation, value, gates[grid_row()][first + index]);
        }
        // A NaN has no code, so it spoils the scale instead.
        peak = fmaxf(peak, isnan(quad[index]) ? INFINITY : fabsf(quad[index]));
    }
    peak = reduce_lanes<block_lanes>(peak, Maximum{});

    const float factor = peak > smallest_peak ? largest_code / peak : 0;
    uint32_t codes = 0;
    int sum = 0;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        const int code = __float2int_rn(quad[index] * factor);
        codes |= (code & 0xffU) << (8 * index);
        sum += code;
    }
    const int half_sum = reduce_lanes<block_lanes / 2>(sum, Sum{});
    sum = half_sum + from_partner(half_sum, block_lanes / 2);

    if (inside) {
        RoundedBlock& block = rounded[grid_row()][first / rounding_block];
        const int lane = grid_column() % block_lanes;
        block.quads[lane] = codes;
        if (lane == 0) {
            block.scale = peak / largest_code;
            block.sum = block.scale * static_cast<float>(sum);
            block.first_sum = block.scale * static_cast<float>(half_sum);
        }
    }
}

}  // namespace

void round_rows(const Stream& stream, ConstRows values, RowsOf<RoundedBlock> rounded) {
    round_gated_rows(stream, values, {}, {}, rounded);
}

void round_gated_rows(const Stream& stream, ConstRows values, ConstRows gates, Activation activation,
                      RowsOf<RoundedBlock> rounded) {
    const Grid grid = thread_per_value(values.count, values.width / 4);
    launch(stream, "round_kernel", round_kernel, grid, values, gates, activation, rounded);
}

}  // namespace moe::gpu
