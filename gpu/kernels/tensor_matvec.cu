// Products of quantised weights with four to eight tokens, on the tensor cores.
//
// Such a product waits for memory, so it is cut as finely as `matvec` cuts it: a thread block takes one panel, and
// its warps share the columns.
#include "gpu/kernels/stack.cuh"
#include "gpu/kernels/weight_fragments.cuh"

namespace moe::gpu {
namespace {

static_assert(max_decode_tokens <= fragment_tokens);

constexpr int max_matvec_warps = 8;

/// Spare tokens repeat the last.
template <class Format>
MOE_DEVICE void add_stretch(float (&sums)[4], const Matrix& weights, int row, int column, RowsOf<RoundedBlock> input) {
    constexpr int block_groups = rounding_block / Format::group_values;
    const PanelStretch<Format> stretch({weights.tiles, weights.columns, row, column});
    const auto rounded_of = [&](int token) { return input[min(token, input.count - 1)] + column / rounding_block; };
    const int blocks = (weights.columns - column) / rounding_block;
#pragma unroll
    for (int group = 0; group < stretch.groups; ++group) {
        const bool exists = Format::block_values == stretch_columns || group < blocks;
        const int block = exists ? group / block_groups : 0;
        const uint32_t* words = rounded_of(lane_g())[block].words + group % block_groups * 4 + lane_t();
        const uint32_t codes[] = {words[0], block_groups == 1 ? words[4] : 0};
        const RoundedBlock* own[] = {rounded_of(2 * lane_t()) + block, rounded_of(2 * lane_t() + 1) + block};
        const GroupFragment<Format> fragment = stretch.fragment(group);
        int dots[4] = {};
        multiply_codes(dots, fragment.codes, codes, {});
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            const float scaled = static_cast<float>(dots[index]) * fragment.scales[index / 2];
            sums[index] = fmaf(scaled, exists ? own[index % 2]->scale : 0, sums[index]);
        }
        if constexpr (Format::has_minimum) {
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                const RoundedBlock& rounded = *own[index % 2];
                const float half_sum = group % 2 == 0 ? rounded.first_sum : rounded.sum - rounded.first_sum;
                const float sum = block_groups == 1 ? rounded.sum : half_sum;
                sums[index] -= stretch.minimum(group, index / 2) * (exists ? sum : 0);
            }
        }
    }
}

/// blockIdx.x is the panel.
template <class Format>
__global__ void tensor_matvec_kernel(Stack stack, RowsOf<RoundedBlock> input) {
    if constexpr (has_tensor_cores) {
        __shared__ float of_warp[max_matvec_warps][4][warp_lanes];
        const Stack::Part part = stack.part_at(blockIdx.x * tile_rows);
        const auto& [weights, output] = part.projection;
        const int first_row = blockIdx.x * tile_rows - part.first_row;
        float sums[4] = {};
#pragma unroll 1
        for (int column = threadIdx.y * stretch_columns; column < weights.columns;
             column += blockDim.y * stretch_columns) {
            add_stretch<Format>(sums, weights, first_row, column, input);
        }
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            of_warp[threadIdx.y][index][threadIdx.x] = sums[index];
        }
        __syncthreads();
        for (int index = threadIdx.y; index < 4; index += blockDim.y) {
            float total = 0;
            for (unsigned warp = 0; warp < blockDim.y; ++warp) {
                total += of_warp[warp][index][threadIdx.x];
            }
            const int token = 2 * lane_t() + index % 2;
            const int row = first_row + 2 * lane_g() + index / 2;
            if (token < output.count && row < output.width) {
                output[token][row] = total;
            }
        }
    }
}

}  // namespace

void tensor_matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input) {
    const int stretches = divide_up(input.floats.width, stretch_columns);
    const int warps = divide_up(stretches, divide_up(stretches, max_matvec_warps));
    for_each_quantised_format([&]<class Format>(Format) {
        for_each_stack(projections, Format::type, [&](const Stack& stack) {
            launch(stream, "tensor_matvec_kernel", tensor_matvec_kernel<Format>,
                   {dim3(stack.rows / tile_rows), dim3(warp_lanes, warps)}, stack, input.rounded);
        });
    });
}

}  // namespace moe::gpu
