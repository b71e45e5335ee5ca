// Operations that treat each row by itself.
#include "gpu/kernels/rounding.cuh"

namespace moe::gpu {
namespace {

__global__ void empty_kernel() {}

/// A block for each head of each row.
__global__ void normalise_kernel(ConstRows input, Norm norm, Rows output) {
    const int heads = input.width / norm.width;
    const int row = blockIdx.x / heads;
    const int start = blockIdx.x % heads * norm.width;
    const float* source = input[row] + start;
    float squares = 0;
    for (int index = threadIdx.x; index < norm.width; index += blockDim.x) {
        squares += source[index] * source[index];
    }
    const float factor = norm_factor(reduce_block(squares, Sum{}), norm);
    for (int index = threadIdx.x; index < norm.width; index += blockDim.x) {
        output[row][start + index] = source[index] * factor * norm.weights[index];
    }
}

/// A thread for each value. Null gates leave the values as they are.
__global__ void round_kernel(ConstRows values, ConstRows gates, Activation activation, RowsOf<RoundedBlock> rounded) {
    const int column = grid_column();
    if (column < values.width) {
        const float value = values[grid_row()][column];
        round_in_warp(gates.data == nullptr ? value : activate(activation, value, gates[grid_row()][column]),
                      rounded[grid_row()][column / rounding_block]);
    }
}

MOE_DEVICE float sum_of(const Branches& branches, int row, int column) {
    const auto value_of = [&](ConstRows rows) { return rows.data == nullptr ? 0 : load_afresh(rows[row] + column); };
    const float opening = branches.dense_gates.data == nullptr ? 1 : sigmoid(*branches.dense_gates[row]);
    return opening * value_of(branches.dense) + value_of(branches.routed.by_caller) + value_of(branches.routed.by_cpu);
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

struct MappedCopies {
    MappedCopy of[max_mapped_copies];
};

/// A thread for each word. blockIdx.y is the parcel.
__global__ void copy_mapped_kernel(MappedCopies copies) {
    const MappedCopy mapped = pick(copies.of, blockIdx.y);
    const size_t word = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (word < mapped.size_bytes / sizeof(uint32_t)) {
        static_cast<uint32_t*>(mapped.target)[word] = load_afresh(static_cast<const uint32_t*>(mapped.source) + word);
    }
}

__global__ void add_kernel(Rows target, ConstRows addend, float scale) {
    const int column = grid_column();
    if (column < target.width) {
        target[grid_row()][column] += scale * addend[grid_row()][column];
    }
}

__global__ void gate_kernel(Rows values, ConstRows gates, Activation activation) {
    const int column = grid_column();
    if (column < values.width) {
        float& value = values[grid_row()][column];
        value = activate(activation, value, gates[grid_row()][gates.width == 1 ? 0 : column]);
    }
}

__global__ void scale_rows_kernel(Rows values, const float* scales) {
    const int column = grid_column();
    if (column < values.width) {
        values[grid_row()][column] *= scales[grid_row()];
    }
}

/// A thread for each pair of each head.
__global__ void rotate_kernel(Rows heads, Rotation rotation, const TokenSlot* slots) {
    const int start = grid_column() / rotation.pairs * rotation.head_width;
    const int pair = grid_column() % rotation.pairs;
    if (start >= heads.width) {
        return;
    }
    float sine = 0;
    float cosine = 0;
    sincosf(static_cast<float>(slots[grid_row()].position) * rotation.frequencies[pair], &sine, &cosine);
    float* first = heads[grid_row()] + start + (rotation.adjacent ? 2 * pair : pair);
    float* second = first + (rotation.adjacent ? 1 : rotation.pairs);
    const float x = *first * rotation.amplitude;
    const float y = *second * rotation.amplitude;
    *first = x * cosine - y * sine;
    *second = x * sine + y * cosine;
}

}  // namespace

cudaError_t launch_nothing(const Stream& stream) {
    return try_launch(stream, empty_kernel, {});
}

void normalise(const Stream& stream, ConstRows input, const Norm& norm, Rows output) {
    const Grid grid = block_per_reduction(input.count * (input.width / norm.width), norm.width);
    launch(stream, "normalise_kernel", normalise_kernel, grid, input, norm, output);
}

void round_rows(const Stream& stream, ConstRows values, RowsOf<RoundedBlock> rounded) {
    round_gated_rows(stream, values, {}, {}, rounded);
}

void round_gated_rows(const Stream& stream, ConstRows values, ConstRows gates, Activation activation,
                      RowsOf<RoundedBlock> rounded) {
    const Grid grid = thread_per_value(values.count, values.width);
    launch(stream, "round_kernel", round_kernel, grid, values, gates, activation, rounded);
}

void add_branches(const Stream& stream, Rows target, const Branches& branches) {
    const Grid grid = thread_per_value(target.count, target.width);
    launch(stream, "add_branches_kernel", add_branches_kernel, grid, target, branches);
}

void sum_branches(const Stream& stream, const Branches& branches, Rows target, Rows copy) {
    const Grid grid = thread_per_value(target.count, target.width);
    launch(stream, "sum_branches_kernel", sum_branches_kernel, grid, branches, target, copy);
}

void copy_mapped(const Stream& stream, std::span<const MappedCopy> copies) {
    MappedCopies packed = {};
    std::copy(copies.begin(), copies.end(), packed.of);
    int words = 1;
    for (const MappedCopy& mapped : copies) {
        words = std::max(words, static_cast<int>(mapped.size_bytes / sizeof(uint32_t)));
    }
    const int threads = threads_for(words);
    launch(stream, "copy_mapped_kernel", copy_mapped_kernel,
           {dim3(divide_up(words, threads), copies.size()), dim3(threads)}, packed);
}

void add(const Stream& stream, Rows target, ConstRows addend, float scale) {
    launch(stream, "add_kernel", add_kernel, thread_per_value(target.count, target.width), target, addend, scale);
}

void gate(const Stream& stream, Rows values, ConstRows gates, Activation activation) {
    launch(stream, "gate_kernel", gate_kernel, thread_per_value(values.count, values.width), values, gates, activation);
}

void scale_rows(const Stream& stream, Rows values, const float* scales) {
    const Grid grid = thread_per_value(values.count, values.width);
    launch(stream, "scale_rows_kernel", scale_rows_kernel, grid, values, scales);
}

void rotate(const Stream& stream, Rows heads, const Rotation& rotation, const BatchView& batch) {
    if (rotation.pairs > 0) {
        const Grid grid = thread_per_value(heads.count, heads.width / rotation.head_width * rotation.pairs);
        launch(stream, "rotate_kernel", rotate_kernel, grid, heads, rotation, batch.slots);
    }
}

}  // namespace moe::gpu
