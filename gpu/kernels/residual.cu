// The ways in which a block's branches join the residual, and in which blocks read a residual of several streams.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

MOE_DEVICE float value_of(ConstRows branch, int row, int column) {
    return branch.data == nullptr ? 0 : load_afresh(branch[row] + column);
}

MOE_DEVICE float sum_of(const ExpertSums& routed, int row, int column) {
    return value_of(routed.by_caller, row, column) + value_of(routed.by_cpu, row, column);
}

MOE_DEVICE float sum_of(const Branches& branches, int row, int column) {
    const float opening = branches.dense_gates.data == nullptr ? 1 : sigmoid(*branches.dense_gates[row]);
    return opening * value_of(branches.dense, row, column) + sum_of(branches.routed, row, column);
}

__global__ void add_branches_kernel(Rows target, Branches branches) {
    if (const int column = grid_column(); column < target.width) {
        target[grid_row()][column] += branches.scale * sum_of(branches, grid_row(), column);
    }
}

__global__ void sum_branches_kernel(Branches branches, Rows target, Rows copy) {
    if (const int column = grid_column(); column < target.width) {
        const float sum = target[grid_row()][column] = sum_of(branches, grid_row(), column);
        if (copy.data != nullptr) {
            copy[grid_row()][column] = sum;
        }
    }
}

/// The whole block calls this, and each thread touches only its own columns.
MOE_DEVICE void normalise_shared(float* values, const Norm& norm) {
    if (norm.weights == nullptr) {
        return;
    }
    float squares = 0;
    for (int column = threadIdx.x; column < norm.width; column += blockDim.x) {
        squares += values[column] * values[column];
    }
    const float factor = norm_factor(reduce_block(squares, Sum{}), norm);
    for (int column = threadIdx.x; column < norm.width; column += blockDim.x) {
        values[column] *= factor * norm.weights[column];
    }
    __syncthreads();
}

/// A block for each row. The branches may lie across the link, so they are read once, into shared memory.
__global__ void add_normalised_kernel(Rows target, Branches branches, BranchNorms norms) {
    const int width = target.width;
    auto* dense = shared_memory<float>();
    float* routed = dense + width;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        dense[column] = value_of(branches.dense, grid_row(), column);
        routed[column] = sum_of(branches.routed, grid_row(), column);
    }
    normalise_shared(dense, {norms.dense, width, norms.epsilon});
    normalise_shared(routed, {norms.routed, width, norms.epsilon});
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        dense[column] += routed[column];
    }
    normalise_shared(dense, {norms.sum, width, norms.epsilon});
    const float scale = norms.residual_scale == nullptr ? 1 : *norms.residual_scale;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        target[grid_row()][column] = scale * (target[grid_row()][column] + dense[column]);
    }
}

__global__ void read_streams_kernel(StreamRead read) {
    if (grid_column() >= read.output.width) {
        return;
    }
    float sum = 0;
#pragma unroll
    for (int stream = 0; stream < residual_streams; ++stream) {
        const int column = stream * read.output.width + grid_column();
        sum += read.weight(grid_row(), read.gates_each_value() ? column : stream) * read.streams[grid_row()][column];
    }
    read.output[grid_row()][grid_column()] = sum;
}

/// A thread for each column of a stream. One thread of each block works the mixture out.
__global__ void write_streams_kernel(StreamWrite write) {
    __shared__ StreamMixture mixture;
    const int width = write.streams.width / residual_streams;
    const float sum = write.branches.scale * sum_of(write.branches, grid_row(), min(grid_column(), width - 1));
    if (threadIdx.x == 0) {
        mixture = write.mixture(grid_row());
    }
    __syncthreads();
    if (grid_column() < width) {
        mixture.apply(write.streams[grid_row()] + grid_column(), width, sum);
    }
}

/// A block for each stream of each row.
__global__ void match_streams_kernel(StreamMatch match) {
    const int width = match.value.width;
    const int row = grid_row() / residual_streams;
    const int start = grid_row() % residual_streams * width;
    float dot = 0;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        dot += match.keys[row][start + column] * match.queries[row][start + column];
    }
    const float opening = match.opening(reduce_block(dot, Sum{}));
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        match.output[row][start + column] = opening * match.value[row][column];
    }
}

}  // namespace

void add_branches(const Stream& stream, Rows target, const Branches& branches) {
    const Grid grid = thread_per_value(target.count, target.width);
    launch(stream, "add_branches_kernel", add_branches_kernel, grid, target, branches);
}

void sum_branches(const Stream& stream, const Branches& branches, Rows target, Rows copy) {
    const Grid grid = thread_per_value(target.count, target.width);
    launch(stream, "sum_branches_kernel", sum_branches_kernel, grid, branches, target, copy);
}

void add_normalised(const Stream& stream, Rows target, const Branches& branches, const BranchNorms& norms) {
    Grid grid = block_per_reduction(target.count, target.width);
    grid.shared_bytes = 2 * sizeof(float) * target.width;
    launch(stream, "add_normalised_kernel", add_normalised_kernel, grid, target, branches, norms);
}

void read_streams(const Stream& stream, const StreamRead& read) {
    const Grid grid = thread_per_value(read.output.count, read.output.width);
    launch(stream, "read_streams_kernel", read_streams_kernel, grid, read);
}

void write_streams(const Stream& stream, const StreamWrite& write) {
    const Grid grid = thread_per_value(write.streams.count, write.streams.width / residual_streams);
    launch(stream, "write_streams_kernel", write_streams_kernel, grid, write);
}

void match_streams(const Stream& stream, const StreamMatch& match) {
    const Grid grid = block_per_reduction(match.output.count * residual_streams, match.value.width);
    launch(stream, "match_streams_kernel", match_streams_kernel, grid, match);
}

}  // namespace moe::gpu
