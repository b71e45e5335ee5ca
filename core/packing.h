// Moves weights from the row order of a file into the layout of `tile.h`, and reads rows back out.
#pragma once

#include <cstddef>

#include "core/views.h"

namespace moe {

size_t packed_bytes(WeightType type, int rows, int columns);

/// Packs `rows` rows of `columns` values, which lie `source_stride_bytes` apart, into `packed_bytes` at `tiles`.
void pack(WeightType type, const std::byte* source, size_t source_stride_bytes, int rows, int columns,
          std::byte* tiles);

/// Undoes `pack`, for a matrix in host memory.
void unpack(const Matrix& matrix, std::byte* target, size_t target_stride_bytes);

/// Writes the `matrix.columns` values of one row. The matrix is in host memory.
void unpack_row(const Matrix& matrix, int row, float* values);

}  // namespace moe
