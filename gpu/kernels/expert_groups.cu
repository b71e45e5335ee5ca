// The steps between the matrix products of a batch that is grouped by expert.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

__global__ void activate_units_kernel(Rows ups, ConstRows gates, const float* scales) {
    const int column = grid_column();
    if (column < ups.width) {
        const float scale = scales[grid_row()];
        float& unit = ups[grid_row()][column];
        unit = scale * unit * silu(scale * gates[grid_row()][column]);
    }
}

__global__ void add_to_visitors_kernel(ConstRows results, const float* scales, const GroupRow* visitors, Rows output) {
    const int column = grid_column();
    const GroupRow first = visitors[grid_row()];
    if (column >= output.width || first.leads == 0) {
        return;
    }
    float sum = 0;
    for (int row = grid_row(); row >= 0; row = visitors[row].next) {
        sum += visitors[row].weight * (scales[row] * results[row][column]);
    }
    output[first.token][column] += sum;
}

}  // namespace

void activate_units(const Stream& stream, Rows ups, ConstRows gates, const float* scales) {
    const Grid grid = thread_per_value(ups.count, ups.width);
    launch(stream, "activate_units_kernel", activate_units_kernel, grid, ups, gates, scales);
}

void add_to_visitors(const Stream& stream, ConstRows results, const float* scales, const GroupRow* visitors,
                     Rows output) {
    const Grid grid = thread_per_value(results.count, results.width);
    launch(stream, "add_to_visitors_kernel", add_to_visitors_kernel, grid, results, scales, visitors, output);
}

}  // namespace moe::gpu
