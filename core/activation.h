#pragma once

namespace moe {

/// How a gate g opens a value v.
enum class Activation {
    silu,          ///< v * g * sigmoid(g)
    sigmoid,       ///< v * sigmoid(g)
    clamped_silu,  ///< (v + 1) * g * sigmoid(slope * g), with g at most the limit and v within it either way
    gelu,          ///< v * g * sigmoid(slope * (g + cubic * g^3)), which is the form with tanh
};

// As in gpt-oss.
constexpr float clamped_silu_limit = 7;
constexpr float clamped_silu_slope = 1.702F;

constexpr float gelu_slope = 1.5957691F;  // 2 * sqrt(2 / pi)
constexpr float gelu_cubic = 0.044715F;

}  // namespace moe
