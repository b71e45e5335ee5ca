// Where in a file a weight lies.
#pragma once

#include <numeric>

#include "libmoe/gguf/gguf.h"

namespace moe {

/// A small tensor that is widened to floats. Null where an optional one is absent.
using VectorSource = const TensorInfo*;

inline int64_t value_count(const TensorInfo& tensor) {
    return std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

/// `count` places among many: from `first` on, the first `group` of every `period`.
struct Stripes {
    int first = 0;
    int count = 0;
    int group = count;
    int period = group;

    int at(int index) const { return first + index / group * period + index % group; }
    /// If each place stands for `width` smaller ones.
    Stripes times(int width) const { return {first * width, count * width, group * width, period * width}; }
};

/// Some rows of a tensor: from `first_row` on, the first `group_rows` of every `period_rows`.
struct MatrixSource {
    const TensorInfo* tensor = nullptr;
    WeightType type = WeightType::f32;  ///< in memory, where FP8 becomes Q8_0
    int rows = 0;
    int columns = 0;
    int64_t first_row = 0;
    int group_rows = 1;
    int period_rows = 1;
    VectorSource scales = nullptr;  ///< of FP8 weights: one for the tensor, or one for each expert
    /// Of a shard that has only some columns: those of the tensor, and which of them it has.
    int tensor_columns = 0;
    Stripes own_columns = {};
    /// If its heads lie transposed in the tensor: the rows of the tensor from one head to the next.
    int transposed_period = 0;

    explicit operator bool() const { return tensor != nullptr; }

    int64_t file_row(int row) const { return first_row + int64_t{row} / group_rows * period_rows + row % group_rows; }

    /// Cuts these rows, which have no gaps, into `periods` equal parts, and takes `count` from `first` on in each.
    MatrixSource part_of_each(int periods, int first, int count) const {
        return {tensor, type, periods * count, columns, first_row + first, count, rows / periods, scales};
    }

    /// Rows that lie within one group.
    MatrixSource stretch(int first, int count) const {
        return {tensor, type, count, columns, file_row(first), 1, 1, scales};
    }
};

}  // namespace moe
