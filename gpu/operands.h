// The forms that weights and activations take on their way into a matrix product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/work_sizes.h"

namespace moe::gpu {

constexpr int rounding_block = 32;

/// 32 activations rounded to 8 bits: value = scale * code.
struct alignas(16) RoundedBlock {
    float scale;      ///< over `dot_factor`
    float sum;        ///< of the rounded values, for formats that have a minimum
    float first_sum;  ///< of the first 16
    /// The codes, in order. They take a byte each and half of the words, except on the P100, where they take two.
    alignas(16) uint32_t words[rounding_block / 2];
};

/// The input of a matrix-vector product. Float formats read `floats`, and quantised ones `rounded`.
struct VectorInput {
    ConstRows floats;
    RowsOf<RoundedBlock> rounded;
};

/// The same, for the kernel that makes it. Only the floats are written if `rounded` is null.
struct VectorOutput {
    Rows floats;
    RowsOf<RoundedBlock> rounded;

    MOE_HOST_DEVICE operator VectorInput() const { return {floats, rounded}; }
};

/// So many of a prompt's activations share a scale when they meet weights of this type. One scale for a whole span
/// saves 3 of the 8 multiply-adds that follow each `mma`. Q8_0 is chosen for its accuracy, so it keeps small blocks.
MOE_HOST_DEVICE constexpr int prompt_rounding_block(WeightType type) {
    return type == WeightType::q8_0 ? rounding_block : span_columns;
}

/// Four blocks of a prompt's rounded activations. Zeros fill a row's last span. Its size is an odd number of 16 bytes,
/// so that the same part of eight neighbours lies in different banks of shared memory.
struct alignas(16) SpanContents {
    static constexpr int blocks = span_columns / rounding_block;

    uint32_t codes[span_columns / 4];
    float scales[blocks];
    uint32_t sums[2][blocks];  ///< of each block, and of its first half; each as two BF16 numbers that add up to it
};

/// The same in global memory, in whole sectors.
struct alignas(32) RoundedSpan : SpanContents {};

enum class Precision { half, single };

/// What zeros pad a plain row to. It keeps every row aligned as tensor cores want.
constexpr int pitch_multiple = 32;

/// Rows of unpacked numbers, for cuBLAS.
struct PlainRows {
    std::byte* data = nullptr;
    Precision precision = Precision::half;
    int count = 0;
    int pitch = 0;  ///< values in a row, with its padding

    size_t row_bytes() const { return static_cast<size_t>(pitch) * (precision == Precision::half ? 2 : 4); }
};

/// The shape of a matrix that lies in slices, as an expert's do. It is cut after every `slice_units`
/// rows, or else after every so many columns.
struct SlicedMatrix {
    WeightType type = WeightType::f32;
    int rows = 0;
    int columns = 0;
    int slice_rows = 0;  ///< of all slices but the last
    int slice_columns = 0;
    int slices = 1;
    size_t slice_stride_bytes = 0;
    size_t offset_bytes = 0;  ///< of this matrix within a slice
    size_t last_offset_bytes = 0;

    /// A value's row and column within its slice.
    struct Place {
        const std::byte* tiles;
        int columns;
        int row;
        int column;

        template <class Format>
        MOE_HOST_DEVICE TileRow<Format> block() const {
            return tile_row<Format>(tiles, columns / Format::block_values, row, column / Format::block_values);
        }
    };

    /// In the matrix whose first slice is at `start`.
    MOE_HOST_DEVICE Place place_of(const std::byte* start, int row, int column) const {
        const int slice = slices == 1 ? 0 : (slice_rows < rows ? row : column) / slice_units;
        const int first_row = slice_rows < rows ? slice * slice_units : 0;
        const int first_column = slice * slice_units - first_row;
        const int remaining = columns - first_column;
        return {start + slice * slice_stride_bytes + (slice == slices - 1 ? last_offset_bytes : offset_bytes),
                remaining < slice_columns ? remaining : slice_columns, row - first_row, column - first_column};
    }
};

MOE_HOST_DEVICE SlicedMatrix single_slice(const Matrix& matrix) {
    return {matrix.type, matrix.rows, matrix.columns, matrix.rows, matrix.columns};
}

/// What every expert of a layer holds. A bias is an F32 matrix of one column, or of no rows if there is none.
struct ExpertMatrices {
    SlicedMatrix gate;
    SlicedMatrix up;
    SlicedMatrix down;
    SlicedMatrix gate_bias;
    SlicedMatrix up_bias;
    SlicedMatrix down_bias;
    Activation activation = Activation::silu;
};

/// Where each of some matrices of one shape starts.
struct Starts {
    int count = 0;
    const std::byte* of[max_group_experts] = {};
};

/// One visitor of one expert of a group. The rows of a token form a chain, so that one thread adds them all.
struct GroupRow {
    int32_t token;
    float weight;
    int32_t next;   ///< negative at the end of the chain
    int32_t leads;  ///< whether a chain starts here; padding is in none
};

/// Up to `product_tokens` neighbouring rows, which meet the matrix that starts at `expert`.
struct TokenTile {
    const std::byte* expert;
    int32_t first_row;
    int32_t count;
};

/// The state of a running softmax: weights are exp(score - peak), and add up to `total`.
struct alignas(8) Softmax {
    float peak;
    float total;
};

}  // namespace moe::gpu
