// The forms that weights and activations take on their way into a matrix product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/work_sizes.h"

namespace moe::gpu {

constexpr int rounding_block = 32;

/// 32 activations rounded to signed bytes: value = scale * code.
struct alignas(16) RoundedBlock {
    uint32_t quads[rounding_block / 4];  ///< four codes each, the first lowest
    float scale;
    float sum;        ///< of the rounded values, for formats that have a minimum
    float first_sum;  ///< of the first 16
};

/// The input of a matrix-vector product. Float formats read `floats`, and quantised ones `rounded`.
struct VectorInput {
    ConstRows floats;
    RowsOf<RoundedBlock> rounded;
};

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

/// The shape of a matrix that lies in slices, as an expert's do. It is cut either between rows or between columns.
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

    /// The block that holds one value of the matrix whose first slice is at `start`.
    template <class Format>
    MOE_HOST_DEVICE TileRow<Format> block_at(const std::byte* start, int row, int column) const {
        const int slice = row / slice_rows + column / slice_columns;
        const std::byte* tiles =
            start + slice * slice_stride_bytes + (slice == slices - 1 ? last_offset_bytes : offset_bytes);
        return tile_row<Format>(tiles, columns_beside(column) / Format::block_values, row % slice_rows,
                                column % slice_columns / Format::block_values);
    }

    /// The width of the slice that holds this column.
    MOE_HOST_DEVICE int columns_beside(int column) const {
        const int remaining = columns - column / slice_columns * slice_columns;
        return remaining < slice_columns ? remaining : slice_columns;
    }
};

inline SlicedMatrix single_slice(const Matrix& matrix) {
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

/// The state of a running softmax: weights are exp(score - peak), and add up to `total`.
struct Softmax {
    float peak;
    float total;
};

}  // namespace moe::gpu
