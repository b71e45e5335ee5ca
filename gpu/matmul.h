#pragma once

#include <optional>
#include <span>

#include "gpu/context.h"

namespace moe::gpu {

/// Room in the scratch memory for the rounded form of some rows, if weights of this type need one.
VectorOutput input_for(const Context& context, WeightType type, Rows floats);
/// A block's input for up to `max_decode_tokens`. If `needs_rounding`, it is rounded now unless it was before.
VectorInput vectors_of(const Context& context, const BlockInput& input, bool needs_rounding);

/// For up to `max_decode_tokens`.
void multiply_vectors(const Context& context, const VectorInput& input, std::span<const Projection> projections);
void matmul(const Context& context, const BlockInput& input, std::span<const Projection> projections);
void multiply_by_head(const Context& context, ConstRows input, const Projection& projection);
void gated_matmul(const Context& context, Rows values, ConstRows gates, Activation activation,
                  const Projection& projection);

/// Has cuBLAS multiply whatever the scratch memory holds, if the workload has prompts.
void warm_up(const Context& context);

/// Products of one pass of tokens with any number of matrices, through cuBLAS. It holds the scratch memory for
/// plain rows, so only the newest of these objects is usable.
///
/// Each token is divided by a power of two that fits it into half precision. The products come out divided likewise,
/// and whichever kernel reads them next multiplies by `scales()`.
class BatchProduct {
public:
    /// Takes every row of the input; or, given `visitors` in device memory, the rows that they name.
    BatchProduct(const Context& context, ConstRows input, std::span<const GroupRow> visitors = {});

    /// The tokens are cut into as many equal parts as there are starts, and each part meets its own matrix.
    void multiply(const SlicedMatrix& matrix, const Starts& starts, Rows output);
    const float* scales() const { return scales_; }

private:
    const PlainRows& plain_input(Precision precision);

    Context context_;
    ConstRows input_;
    const GroupRow* visitors_;
    int tokens_;
    float* scales_;
    std::optional<PlainRows> plain_input_;
};

}  // namespace moe::gpu
