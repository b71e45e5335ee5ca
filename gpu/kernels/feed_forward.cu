// A layer's resident experts and its dense block together, in two launches, whatever their types.
#include "gpu/kernels/rounding.cuh"
#include "gpu/kernels/row_products.cuh"

namespace moe::gpu {
namespace {

/// Null if the expert is elsewhere.
MOE_DEVICE const std::byte* expert_of(const RoutedExperts& experts, int token, int rank) {
    return experts.table[experts.routes[token][rank].expert];
}

/// blockIdx.x is a token and one of its ranks, of which the last is the dense block. blockIdx.z picks gate or up.
/// Of the four blocks that make 32 units, the last to finish activates and rounds them.
__global__ void __launch_bounds__(any_type_threads, any_type_blocks_per_processor)
    gate_and_up_kernel(FusedFeedForward job, VectorInput input) {
    const int used = job.experts.routes.width;
    const int token = blockIdx.x / job.ranks();
    const int rank = blockIdx.x % job.ranks();
    const bool is_dense = rank == used;
    const bool is_gate = blockIdx.z == 0;
    const Units units = is_dense ? job.dense_units : job.routed_units;
    const int visit = is_dense ? token : token * used + rank;
    const int width = units.gates.width;
    const Matrix dense = is_gate ? job.dense_gate : job.dense_up;
    const std::byte* start = is_dense ? dense.tiles : expert_of(job.experts, token, rank);
    if (start == nullptr || static_cast<int>(blockIdx.y) * tile_rows >= width) {
        return;
    }
    const SlicedMatrix matrix = is_dense ? single_slice(dense) : is_gate ? job.matrices.gate : job.matrices.up;
    const RowStretch stretch = stretch_of(matrix, start, own_row(), 0, matrix.columns, input, token);
    const RowSums<1> sums = {{product_of(stretch, threadIdx.y, blockDim.y)}};
    sums.store(is_gate ? units.gates : units.values.floats, visit, own_row());

    const int group = own_row() / rounding_block;
    const int panels = divide_up(min(width - group * rounding_block, rounding_block), tile_rows);
    const int unit = group * rounding_block + thread_number();
    if (is_last_to_arrive(job.tickets[blockIdx.x] + group, 2 * panels) && thread_number() < warp_lanes &&
        unit < width) {
        const float gate = load_from_other_block(units.gates[visit] + unit);
        const float up = load_from_other_block(units.values.floats[visit] + unit);
        const ExpertMatrices& routed = job.matrices;
        store_input(units.values, visit, unit,
                    is_dense ? activate(job.dense_activation, up, gate)
                             : activate(routed.activation, up + bias_at(routed.up_bias, start, unit),
                                        gate + bias_at(routed.gate_bias, start, unit)));
    }
}

/// blockIdx.x is the token. Its experts and the dense matrix lie side by side like one wide matrix, whose slices are
/// dealt to the shares.
__global__ void __launch_bounds__(any_type_threads, any_type_blocks_per_processor) down_kernel(FusedFeedForward job) {
    __shared__ const std::byte* starts[max_experts_used];
    __shared__ float weights[max_experts_used];
    const int token = blockIdx.x;
    const int used = job.experts.routes.width;
    if (const int rank = thread_number(); rank < used) {
        starts[rank] = expert_of(job.experts, token, rank);
        weights[rank] = job.experts.routes[token][rank].weight;
    }
    __syncthreads();

    const SlicedMatrix& routed = job.matrices.down;
    const int dense_pieces = job.dense_pieces();
    RowSums<2> sums;
    float& dense_sum = sums.of_token[0];
    float& routed_sum = sums.of_token[1];
    for (int piece = threadIdx.y; piece < dense_pieces + used * routed.slices; piece += blockDim.y) {
        const int rank = piece < dense_pieces ? -1 : (piece - dense_pieces) / routed.slices;
        RowStretch stretch;
        if (rank < 0) {
            stretch = stretch_of(single_slice(job.dense_down), job.dense_down.tiles, own_row(), piece * slice_units,
                                 slice_units, job.dense_units.values, token);
        } else if (starts[rank] != nullptr) {
            stretch = stretch_of(routed, starts[rank], own_row(), (piece - dense_pieces) % routed.slices * slice_units,
                                 slice_units, job.routed_units.values, token * used + rank);
        } else {
            continue;
        }
        const float product = product_of(stretch, 0, 1);
        dense_sum += rank < 0 ? product : 0;
        routed_sum += rank < 0 ? 0 : weights[rank] * product;
    }
    for (int rank = threadIdx.y; job.matrices.down_bias.rows > own_row() && rank < used; rank += blockDim.y) {
        if (starts[rank] != nullptr) {
            routed_sum += weights[rank] * bias_at(job.matrices.down_bias, starts[rank], own_row());
        }
    }
    const float total = sums.add_shares();
    const Rows output = threadIdx.y == 0 ? job.dense_output : job.routed_output;
    if (threadIdx.y < 2 && own_row() < output.width) {
        output[token][own_row()] = total;
    }
}

}  // namespace

void feed_forward(const Stream& stream, const FusedFeedForward& job, const VectorInput& input) {
    const auto [tokens, hidden] = std::pair(input.floats.count, input.floats.width);
    const int used = job.experts.routes.width;
    const int widest = std::max(job.routed_units.gates.width, job.dense_units.gates.width);
    const int pieces = pieces_of(used > 0 ? job.matrices.gate.type : job.dense_gate.type, hidden);
    Grid grid = panel_grid(tokens * job.ranks(), widest, pieces, any_type_shares);
    grid.blocks.z = 2;
    launch(stream, "gate_and_up_kernel", gate_and_up_kernel, grid, job, input);
    launch(stream, "down_kernel", down_kernel,
           panel_grid(tokens, hidden, job.dense_pieces() + used * job.matrices.down.slices, any_type_shares, 2), job);
}

}  // namespace moe::gpu
