// The products of one token with several matrices, of any types, in one launch.
#include "gpu/kernels/row_products.cuh"

namespace moe::gpu {
namespace {

__global__ void __launch_bounds__(any_type_threads, any_type_blocks_per_processor)
    mixed_matvec_kernel(Stack stack, VectorInput input) {
    const auto [projection, first_row] = stack.part_at(own_row());
    const auto& [type, rows, columns, tiles] = projection.weights;
    const int row = own_row() - first_row;
    const RowStretch stretch = {type, {tiles, columns, row, 0}, columns, input.floats.data, input.rounded.data};
    const RowSums<1> sums = {{product_of(stretch, threadIdx.y, blockDim.y)}};
    sums.store(projection.output, 0, row);
}

}  // namespace

void mixed_matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input) {
    while (!projections.empty()) {
        // Small matrices start first. Their blocks may be of floats and slow, and should not be left for the end.
        Projection sorted[Stack::most];
        const std::span<Projection> some(sorted, std::min<size_t>(projections.size(), Stack::most));
        std::partial_sort_copy(
            projections.begin(), projections.begin() + some.size(), some.begin(), some.end(),
            [](const Projection& left, const Projection& right) { return left.weights.rows < right.weights.rows; });
        Stack stack = {};
        for (const Projection& projection : some) {
            stack.add(projection);
        }
        const int pieces = pieces_of(some.back().weights.type, input.floats.width);
        launch(stream, "mixed_matvec_kernel", mixed_matvec_kernel, panel_grid(1, stack.rows, pieces, any_type_shares),
               stack, input);
        projections = projections.subspan(some.size());
    }
}

}  // namespace moe::gpu
