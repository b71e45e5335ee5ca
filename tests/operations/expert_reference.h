#pragma once

#include <cstring>
#include <numeric>
#include <optional>

#include "tests/operations/operation_test.h"

namespace moe::test {

/// Random experts as a file holds them, and what they compute.
struct ReferenceExperts {
    ReferenceExperts(Random& random, const ExpertLayout& shape, int expert_count)
        : layout(shape),
          count(expert_count),
          gate(random_weights(random, shape.gate_type, count * shape.width, shape.hidden, 0.06F)),
          up(random_weights(random, shape.up_type, count * shape.width, shape.hidden, 0.06F)),
          down(random_weights(random, shape.down_type, count * shape.hidden, shape.width, 0.06F)),
          gate_values(decode_weights(shape.gate_type, gate)),
          up_values(decode_weights(shape.up_type, up)),
          down_values(decode_weights(shape.down_type, down)) {
        // Wide enough to reach the limits of the clamped activation.
        const auto biases = [&](int width) {
            return layout.biased ? random_floats(random, count * width, 6) : std::vector<float>(count * width);
        };
        gate_biases = biases(layout.width);
        up_biases = biases(layout.width);
        down_biases = biases(layout.hidden);
    }

    double activate(double gate_value, double up_value) const {
        if (layout.activation == Activation::gelu) {
            const double inner = std::sqrt(2 / M_PI) * (gate_value + 0.044715 * std::pow(gate_value, 3));
            return gate_value / 2 * (1 + std::tanh(inner)) * up_value;
        }
        if (layout.activation == Activation::silu) {
            return silu(gate_value) * up_value;
        }
        return silu(1.702 * std::min(gate_value, 7.0)) / 1.702 * (std::clamp(up_value, -7.0, 7.0) + 1);
    }

    std::vector<Route> random_routes(Random& random, int tokens, int used) const {
        std::vector<int> order(count);
        std::iota(order.begin(), order.end(), 0);
        std::vector<Route> routes;
        for (int token = 0; token < tokens; ++token) {
            std::shuffle(order.begin(), order.end(), random);
            for (int rank = 0; rank < used; ++rank) {
                routes.push_back({order[rank], std::uniform_real_distribution(0.1F, 1.0F)(random)});
            }
        }
        return routes;
    }

    /// One token's output. `rounding_for(type)` tells how the input of a matrix of that type is rounded, unless
    /// gate and up share one rounding.
    template <class RoundingFor>
    std::vector<double> output(std::span<const float> input, std::span<const Route> routes, RoundingFor rounding_for,
                               std::optional<Rounding> shared = {}) const {
        const size_t size = static_cast<size_t>(layout.width) * layout.hidden;
        std::vector<double> sum(layout.hidden);
        for (const Route& route : routes) {
            const auto product = [&](const std::vector<double>& values, Rounding rounding, std::span<const float> x) {
                return reference_product(std::span(values).subspan(route.expert * size, size),
                                         rounded_input(x, rounding));
            };
            const auto gates = product(gate_values, shared.value_or(rounding_for(layout.gate_type)), input);
            const auto ups = product(up_values, shared.value_or(rounding_for(layout.up_type)), input);
            std::vector<float> units(layout.width);
            for (int unit = 0; unit < layout.width; ++unit) {
                const int index = route.expert * layout.width + unit;
                units[unit] =
                    static_cast<float>(activate(gates[unit] + gate_biases[index], ups[unit] + up_biases[index]));
            }
            const auto result = product(down_values, rounding_for(layout.down_type), units);
            for (int index = 0; index < layout.hidden; ++index) {
                sum[index] += route.weight * (result[index] + down_biases[route.expert * layout.hidden + index]);
            }
        }
        return sum;
    }

    ExpertLayout layout;
    int count;
    std::vector<std::byte> gate, up, down;
    std::vector<double> gate_values, up_values, down_values;
    std::vector<float> gate_biases, up_biases, down_biases;
};

/// One expert as a backend holds it.
inline std::vector<std::byte> packed_expert(const ReferenceExperts& experts, int expert) {
    const ExpertLayout& layout = experts.layout;
    const size_t gate_row = row_bytes(layout.gate_type, layout.hidden);
    const size_t up_row = row_bytes(layout.up_type, layout.hidden);
    const size_t down_row = row_bytes(layout.down_type, layout.width);
    std::vector<std::byte> bytes(layout.expert_bytes());
    for (int slice = 0; slice < layout.slices(); ++slice) {
        std::byte* start = &bytes[layout.slice_offset(slice)];
        const int units = layout.units(slice);
        const int unit = expert * layout.width + slice * slice_units;
        pack(layout.gate_type, &experts.gate[unit * gate_row], gate_row, units, layout.hidden, start);
        pack(layout.up_type, &experts.up[unit * up_row], up_row, units, layout.hidden, start + layout.up_offset(slice));
        pack(layout.down_type,
             &experts.down[expert * layout.hidden * down_row + row_bytes(layout.down_type, slice * slice_units)],
             down_row, layout.hidden, units, start + layout.down_offset(slice));
        if (layout.biased) {
            std::memcpy(start + layout.gate_bias_offset(slice), &experts.gate_biases[unit], sizeof(float) * units);
            std::memcpy(start + layout.up_bias_offset(slice), &experts.up_biases[unit], sizeof(float) * units);
        }
        if (layout.biased && layout.is_last(slice)) {
            std::memcpy(start + layout.down_bias_offset(slice), &experts.down_biases[expert * layout.hidden],
                        sizeof(float) * layout.hidden);
        }
    }
    return bytes;
}

/// Judges the errors of many tokens. An expert rounds its units, and a unit that lies within float error
/// of a rounding boundary may fall either way. That rare step is worth a few thousandths of one token's output, so
/// the median must meet the kernels' tolerance and the worst token a bound that any real fault exceeds.
inline void check_expert_errors(std::vector<double> errors, double tolerance) {
    std::sort(errors.begin(), errors.end());
    CHECK(errors[errors.size() / 2] < tolerance);
    CHECK(errors.back() < 5e-3);
}

}  // namespace moe::test
