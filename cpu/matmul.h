#pragma once

#include "cpu/product_inputs.h"

namespace moe::cpu {

/// Puts each panel of a matrix that has not been written yet on the node that will multiply it.
void place_matrix(Workers& workers, const Matrix& matrix);

/// `Backend::matmul`: the panels of all the matrices are shared out in one job.
void matmul(Processor& processor, ProductInputs& inputs, ConstRows input, std::span<const Projection> projections);
/// `Backend::multiply_by_head`: each thread rounds the heads that it needs.
void multiply_by_head(Processor& processor, ConstRows input, const Projection& projection);

}  // namespace moe::cpu
