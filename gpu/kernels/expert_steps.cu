// The steps between and after the matrix products of experts.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

__global__ void add_unit_biases_kernel(RoutedExperts experts, ExpertMatrices matrices, Rows gates, Rows ups) {
    const int visit = grid_row();
    const int column = grid_column();
    const int used = experts.routes.width;
    const std::byte* expert = experts.table[experts.routes[visit / used][visit % used].expert];
    if (expert != nullptr && column < ups.width) {
        gates[visit][column] += bias_at(matrices.gate_bias, expert, column);
        ups[visit][column] += bias_at(matrices.up_bias, expert, column);
    }
}

__global__ void add_output_biases_kernel(RoutedExperts experts, SlicedMatrix bias, Rows output) {
    const int column = grid_column();
    for (int rank = 0; rank < experts.routes.width && column < output.width; ++rank) {
        const Route route = experts.routes[grid_row()][rank];
        if (const std::byte* expert = experts.table[route.expert]) {
            output[grid_row()][column] += route.weight * bias_at(bias, expert, column);
        }
    }
}

/// One value of a group's product, as it should be.
MOE_DEVICE float finished(const GroupProduct& product, const SlicedMatrix& bias, ConstRows values, int row) {
    const float scaled = (product.scales == nullptr ? 1 : product.scales[row]) * values[row][grid_column()];
    if (bias.rows == 0) {
        return scaled;
    }
    const std::byte* expert = pick(product.starts.of, row / (values.count / product.starts.count));
    return scaled + bias_at(bias, expert, grid_column());
}

__global__ void activate_units_kernel(GroupProduct product, ExpertMatrices matrices, Rows ups, ConstRows gates) {
    if (grid_column() < ups.width) {
        ups[grid_row()][grid_column()] =
            activate(matrices.activation, finished(product, matrices.up_bias, ups, grid_row()),
                     finished(product, matrices.gate_bias, gates, grid_row()));
    }
}

__global__ void add_to_visitors_kernel(GroupProduct product, SlicedMatrix bias, ConstRows results,
                                       const GroupRow* visitors, Rows output) {
    const GroupRow first = visitors[grid_row()];
    if (grid_column() >= output.width || first.leads == 0) {
        return;
    }
    float sum = 0;
    for (int row = grid_row(); row >= 0; row = visitors[row].next) {
        sum += visitors[row].weight * finished(product, bias, results, row);
    }
    output[first.token][grid_column()] += sum;
}

}  // namespace

void add_unit_biases(const Stream& stream, const RoutedExperts& experts, const ExpertMatrices& matrices, Rows gates,
                     Rows ups) {
    const Grid grid = thread_per_value(ups.count, ups.width);
    launch(stream, "add_unit_biases_kernel", add_unit_biases_kernel, grid, experts, matrices, gates, ups);
}

void add_output_biases(const Stream& stream, const RoutedExperts& experts, const SlicedMatrix& bias, Rows output) {
    const Grid grid = thread_per_value(output.count, output.width);
    launch(stream, "add_output_biases_kernel", add_output_biases_kernel, grid, experts, bias, output);
}

void activate_units(const Stream& stream, const GroupProduct& product, const ExpertMatrices& matrices, Rows ups,
                    ConstRows gates) {
    const Grid grid = thread_per_value(ups.count, ups.width);
    launch(stream, "activate_units_kernel", activate_units_kernel, grid, product, matrices, ups, gates);
}

void add_to_visitors(const Stream& stream, const GroupProduct& product, const SlicedMatrix& bias, ConstRows results,
                     const GroupRow* visitors, Rows output) {
    const Grid grid = thread_per_value(results.count, results.width);
    launch(stream, "add_to_visitors_kernel", add_to_visitors_kernel, grid, product, bias, results, visitors, output);
}

}  // namespace moe::gpu
