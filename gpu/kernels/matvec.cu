// Products of packed weights with a few tokens, with a kernel for each type.
#include "gpu/kernels/row_products.cuh"

namespace moe::gpu {
namespace {

/// So few threads can launch with any number of registers. Launch bounds would only tempt the compiler to spill.
constexpr int max_shares = 16;
/// Tokens that share the work of unpacking, when there is more than one.
constexpr int token_group = 4;

/// blockIdx.x is the group of tokens, so that the groups of a panel run together and share its way through the cache.
/// Each `head_rows` rows meet the next columns of the input.
template <class Format, int Tokens>
__global__ void matvec_kernel(Stack stack, VectorInput input, int head_rows) {
    const Stack::Part part = stack.part_at(own_row());
    const int row = own_row() - part.first_row;
    const int blocks = part.projection.weights.columns / Format::block_values;
    const int token = blockIdx.x * Tokens;
    RowSums<Tokens> sums;
    sums.add_blocks(tile_row<Format>(part.projection.weights.tiles, blocks, row, 0), threadIdx.y, blocks, blockDim.y,
                    input, token, row / head_rows * part.projection.weights.columns);
    sums.store(part.projection.output, token, row);
}

/// blockIdx.x is the visit, and blockIdx.z picks one of the two projections.
template <class Format>
__global__ void widen_kernel(RoutedExperts experts, VectorInput input, ExpertProjection first,
                             ExpertProjection second) {
    const int visit = blockIdx.x;
    const int token = visit / experts.routes.width;
    const std::byte* expert = experts.table[experts.routes[token][visit % experts.routes.width].expert];
    if (expert == nullptr) {
        return;
    }
    const ExpertProjection projection = blockIdx.z == 0 ? first : second;
    RowSums<1> sums;
    sums.add_blocks(projection.weights.place_of(expert, own_row(), 0).block<Format>(), threadIdx.y,
                    projection.weights.columns / Format::block_values, blockDim.y, input, token, 0);
    sums.store(projection.output, visit, own_row());
}

/// blockIdx.x is the token. Its experts lie side by side like one wide matrix, whose slices are dealt to the shares.
template <class Format>
__global__ void narrow_kernel(RoutedExperts experts, VectorInput units, ExpertProjection down) {
    const int token = blockIdx.x;
    const int used = experts.routes.width;
    const SlicedMatrix& weights = down.weights;
    RowSums<1> total;
    for (int piece = threadIdx.y; piece < used * weights.slices; piece += blockDim.y) {
        const int rank = piece / weights.slices;
        const int column = piece % weights.slices * slice_units;
        const Route route = experts.routes[token][rank];
        if (const std::byte* expert = experts.table[route.expert]) {
            RowSums<1> sums;
            const SlicedMatrix::Place place = weights.place_of(expert, own_row(), column);
            sums.add_blocks(place.block<Format>(), 0, place.columns / Format::block_values, 1, units,
                            token * used + rank, column);
            total.of_token[0] += route.weight * sums.of_token[0];
        }
    }
    total.store(down.output, token, own_row());
}

template <class Format>
void launch_matvec(const Stream& stream, const Stack& stack, const VectorInput& input) {
    const int columns = stack.parts[0].projection.weights.columns;
    const int tokens = input.floats.count == 1 ? 1 : token_group;
    const Grid grid = panel_grid(divide_up(input.floats.count, tokens), stack.rows, pieces_of(Format::type, columns),
                                 max_shares, tokens);
    launch(stream, "matvec_kernel", tokens == 1 ? matvec_kernel<Format, 1> : matvec_kernel<Format, token_group>, grid,
           stack, input, stack.rows / (input.floats.width / columns));
}

/// Takes one projection, or two of the same format.
void launch_widen(const Stream& stream, const RoutedExperts& experts, const VectorInput& input,
                  std::initializer_list<ExpertProjection> projections) {
    const ExpertProjection& first = *projections.begin();
    const ExpertProjection& last = *(projections.end() - 1);
    with_format(first.weights.type, [&](auto format) {
        using Format = decltype(format);
        Grid grid = panel_grid(first.output.count, first.weights.rows, pieces_of(Format::type, first.weights.columns),
                               max_shares);
        grid.blocks.z = projections.size();
        launch(stream, "widen_kernel", widen_kernel<Format>, grid, experts, input, first, last);
    });
}

}  // namespace

void matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input,
            bool skips_quantised) {
    for_each_format([&]<class Format>(Format) {
        if (!(Format::quantised && skips_quantised)) {
            for_each_stack(projections, Format::type,
                           [&](const Stack& stack) { launch_matvec<Format>(stream, stack, input); });
        }
    });
}

void matvec_gate_and_up(const Stream& stream, const RoutedExperts& experts, const VectorInput& input,
                        const ExpertProjection& gate, const ExpertProjection& up) {
    if (gate.weights.type == up.weights.type) {
        launch_widen(stream, experts, input, {gate, up});
    } else {
        launch_widen(stream, experts, input, {gate});
        launch_widen(stream, experts, input, {up});
    }
}

void matvec_down(const Stream& stream, const RoutedExperts& experts, const VectorInput& units,
                 const ExpertProjection& down) {
    const Grid grid =
        panel_grid(down.output.count, down.weights.rows, experts.routes.width * down.weights.slices, max_shares);
    with_format(down.weights.type, [&](auto format) {
        launch(stream, "narrow_kernel", narrow_kernel<decltype(format)>, grid, experts, units, down);
    });
}

}  // namespace moe::gpu
