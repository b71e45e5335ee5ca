#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "libmoe/hub/convert/safetensors.h"

namespace moe::hub {

/// The part of an FP8 matrix that shares one scale. Blocks at the right and lower edges may be cut short.
struct ScaleBlock {
    int64_t rows = 0;
    int64_t columns = 0;

    /// The shape of the scales of a matrix, or of a stack of matrices.
    Shape grid_over(Shape shape) const;
};

/// Reads the true values of a stored tensor.
class ScaledTensor {
public:
    /// `scales` is null, or has the shape of the grid of `block` over the tensor.
    ScaledTensor(const StoredTensor& tensor, const StoredTensor* scales, ScaleBlock block);

    /// Fills `values` from the value with the flat index `first` on.
    void read(int64_t first, std::span<float> values) const;

private:
    const StoredTensor& tensor_;
    ScaleBlock block_;
    Shape grid_;
    std::vector<float> scales_;
};

}  // namespace moe::hub
