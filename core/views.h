// Views of tensors. They own nothing, and point into the memory of whichever backend they are given to.
#pragma once

#include <cstddef>
#include <type_traits>

#include "core/host_device.h"
#include "core/weight_type.h"

namespace moe {

/// `count` rows of `width` values, `stride` values apart. A row is a token. Stride 0 repeats one row.
template <class T>
struct RowsOf {
    T* data = nullptr;
    int count = 0;
    int width = 0;
    int stride = 0;

    MOE_HOST_DEVICE T* operator[](int row) const { return data + static_cast<size_t>(row) * stride; }
    MOE_HOST_DEVICE RowsOf rows(int first, int number) const { return {(*this)[first], number, width, stride}; }
    MOE_HOST_DEVICE RowsOf columns(int first, int number) const { return {data + first, count, number, stride}; }
    MOE_HOST_DEVICE operator RowsOf<const T>() const { return {data, count, width, stride}; }
};

using Rows = RowsOf<float>;
using ConstRows = RowsOf<const float>;

/// Rows with no gaps between them.
template <class T>
MOE_HOST_DEVICE RowsOf<T> dense_rows(T* data, int count, int width) {
    return {data, count, width, width};
}

/// Weights in the layout of `tile.h`: `columns` inputs give `rows` outputs. Aligned to at least 16 bytes.
struct Matrix {
    WeightType type = WeightType::f32;
    int rows = 0;
    int columns = 0;
    const std::byte* tiles = nullptr;
};

}  // namespace moe
