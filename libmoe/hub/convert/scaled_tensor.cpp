#include "libmoe/hub/convert/scaled_tensor.h"

#include <algorithm>

#include "core/host_device.h"

namespace moe::hub {
namespace {

int64_t rows_of(const Shape& shape) {
    return shape[shape.size() - 2];
}

}  // namespace

Shape ScaleBlock::grid_over(Shape shape) const {
    shape[shape.size() - 2] = divide_up(rows_of(shape), rows);
    shape.back() = divide_up(shape.back(), columns);
    return shape;
}

ScaledTensor::ScaledTensor(const StoredTensor& tensor, const StoredTensor* scales, ScaleBlock block)
    : tensor_(tensor), block_(block) {
    if (scales != nullptr) {
        grid_ = block.grid_over(tensor.shape);
        scales_.resize(value_count(grid_));
        scales->read(0, scales_);
    }
}

void ScaledTensor::read(int64_t first, std::span<float> values) const {
    tensor_.read(first, values);
    if (scales_.empty()) {
        return;
    }
    const int64_t rows = rows_of(tensor_.shape);
    const int64_t columns = tensor_.shape.back();
    while (!values.empty()) {
        const int64_t matrix = first / columns / rows;
        const int64_t row = first / columns % rows;
        const int64_t column = first % columns;
        const int64_t grid_row = matrix * rows_of(grid_) + row / block_.rows;
        const float scale = scales_[grid_row * grid_.back() + column / block_.columns];
        const auto count =
            std::min<int64_t>({block_.columns - column % block_.columns, columns - column, std::ssize(values)});
        for (float& value : values.first(count)) {
            value *= scale;
        }
        values = values.subspan(count);
        first += count;
    }
}

}  // namespace moe::hub
