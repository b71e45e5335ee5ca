// Adds a block's branches to the residual, normalises the sum and rounds it, in one launch.
#include "gpu/kernels/rounding.cuh"

namespace moe::gpu {
namespace {

constexpr int max_threads = 1024;
/// Columns whose loads a thread has in flight together.
constexpr int batch = 4;

/// A block for each row. Shared memory holds the row times the norm's weights.
__global__ void __launch_bounds__(max_threads, 1)
    add_and_normalise_kernel(Rows target, Branches branches, Norm norm, VectorOutput output) {
    auto* weighted = shared_memory<float>();
    const int row = grid_row();
    const float gate = branches.dense_gates.data == nullptr ? INFINITY : *branches.dense_gates[row];
    float squares = 0;
#pragma unroll 1
    for (int first = threadIdx.x; first < norm.width; first += batch * blockDim.x) {
        float residual[batch], dense[batch], by_caller[batch], by_cpu[batch], weights[batch];
#pragma unroll
        for (int index = 0; index < batch; ++index) {
            const int column = min(first + index * static_cast<int>(blockDim.x), norm.width - 1);
            const auto& [callers, cpus] = branches.routed;
            by_cpu[index] = cpus.data == nullptr ? 0 : load_afresh(cpus[row] + column);
            by_caller[index] = callers.data == nullptr ? 0 : load_afresh(callers[row] + column);
            dense[index] = branches.dense.data == nullptr ? 0 : load_afresh(branches.dense[row] + column);
            residual[index] = target[row][column];
            weights[index] = norm.weights[column];
        }
        const float opening = sigmoid(gate);
#pragma unroll
        for (int index = 0; index < batch; ++index) {
            const float sum =
                residual[index] + branches.scale * (opening * dense[index] + by_caller[index] + by_cpu[index]);
            if (const int column = first + index * blockDim.x; column < norm.width) {
                target[row][column] = sum;
                weighted[column] = sum * weights[index];
                squares += sum * sum;
            }
        }
    }
    const float factor = norm_factor(reduce_block(squares, Sum{}), norm);
    for (int column = threadIdx.x; column < norm.width; column += blockDim.x) {
        store_input(output, row, column, weighted[column] * factor);
    }
}

}  // namespace

void add_and_normalise(const Stream& stream, Rows target, const Branches& branches, const Norm& norm,
                       const VectorOutput& output) {
    const int threads = std::min(round_up(divide_up(norm.width, batch), warp_lanes), max_threads);
    launch(stream, "add_and_normalise_kernel", add_and_normalise_kernel,
           {dim3(target.count), dim3(threads), sizeof(float) * norm.width}, target, branches, norm, output);
}

}  // namespace moe::gpu
