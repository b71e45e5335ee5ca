#pragma once

#include <compare>

#include "core/host_device.h"

namespace moe {

/// How a gate g opens a value v.
struct Activation {
    enum Kind {
        silu,          ///< v * g * sigmoid(g)
        sigmoid,       ///< v * sigmoid(g)
        clamped_silu,  ///< (v + 1) * g * sigmoid(slope * g), with g at most 7 and v within 7 either way
        gelu,          ///< v * g * sigmoid(slope * (g + cubic * g^3)), which is the form with tanh
        limited_gate,  ///< v * silu(g), with g at most the limit and v within it either way
        limited_silu,  ///< the same, but it is silu(g) that is at most the limit
    };

    MOE_HOST_DEVICE constexpr Activation(Kind how = silu, float most = 0) : kind(how), limit(most) {}

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the 0 within it for a pointer
    auto operator<=>(const Activation&) const = default;

    Kind kind;
    float limit;
};

// As in gpt-oss.
constexpr float clamped_silu_limit = 7;
constexpr float clamped_silu_slope = 1.702F;

constexpr float gelu_slope = 1.5957691F;  // 2 * sqrt(2 / pi)
constexpr float gelu_cubic = 0.044715F;

MOE_HOST_DEVICE float logistic(float value) {
    return 1 / (1 + expf(-value));
}

}  // namespace moe
