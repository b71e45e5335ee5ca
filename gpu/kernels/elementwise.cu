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
    const float* weights = norm.weights + blockIdx.x % heads * norm.head_stride;
    float mean = 0;
    if (norm.bias != nullptr) {
        for (int index = threadIdx.x; index < norm.width; index += blockDim.x) {
            mean += source[index];
        }
        mean = reduce_block(mean, Sum{}) / static_cast<float>(norm.width);
        __syncthreads();
    }
    float squares = 0;
    for (int index = threadIdx.x; index < norm.width; index += blockDim.x) {
        squares += (source[index] - mean) * (source[index] - mean);
    }
    const float factor = norm_factor(reduce_block(squares, Sum{}), norm);
    for (int index = threadIdx.x; index < norm.width; index += blockDim.x) {
        const float normalised = (source[index] - mean) * factor * weights[index];
        output[row][start + index] = norm.bias == nullptr ? normalised : normalised + norm.bias[index];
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
        value = activate(activation, value, gates[grid_row()][column / (values.width / gates.width)]);
    }
}

__global__ void cap_kernel(Rows values, float limit) {
    if (const int column = grid_column(); column < values.width) {
        values[grid_row()][column] = limit * (2 * sigmoid(2 / limit * values[grid_row()][column]) - 1);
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
    sincosf(static_cast<float>(slots[grid_row()].position - rotation.delay) * rotation.frequencies[pair], &sine,
            &cosine);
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

void cap(const Stream& stream, Rows values, float limit) {
    launch(stream, "cap_kernel", cap_kernel, thread_per_value(values.count, values.width), values, limit);
}

void scale_rows(const Stream& stream, Rows values, const float* scales) {
    const Grid grid = thread_per_value(values.count, values.width);
    launch(stream, "scale_rows_kernel", scale_rows_kernel, grid, values, scales);
}

void rotate(const Stream& stream, Rows heads, const Rotation& rotation, const BatchView& batch) {
    if (rotation.pairs > 0) {
        const Grid grid = thread_per_value(heads.count, divide_up(heads.width, rotation.head_width) * rotation.pairs);
        launch(stream, "rotate_kernel", rotate_kernel, grid, heads, rotation, batch.slots);
    }
}

}  // namespace moe::gpu
