// Where NVIDIA's CuTe says that each lane of a warp keeps the numbers of an instruction.
#pragma once

#include <array>
#include <vector>

namespace moe::test {

/// For each lane, the places of its numbers, in the order of its registers.
using LanePlaces = std::array<std::vector<int>, 32>;

/// The places count down the columns of A (16 x depth), of B transposed (8 x depth), and of C (16 x 8).
struct ProductLayouts {
    LanePlaces a, b, c;
};

enum class Product { halves, brain_floats, bytes_by_16, bytes_by_32 };

ProductLayouts layouts_of(Product product);

/// For each half that a lane gets from `ldmatrix`: eight times the lane that named its row, plus its place in that row.
LanePlaces sources_of_matrices(bool is_transposed);

}  // namespace moe::test
