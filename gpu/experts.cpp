#include "gpu/experts.h"

#include <algorithm>
#include <utility>

#include "gpu/kernels/kernels.h"
#include "gpu/matmul.h"

namespace moe::gpu {
namespace {

/// A matrix with a row for each unit of an expert. `offset` tells where it lies in a slice.
SlicedMatrix by_units(const ExpertLayout& layout, WeightType type, int columns,
                      size_t (ExpertLayout::*offset)(int) const) {
    return {.type = type,
            .rows = layout.width,
            .columns = columns,
            .slice_rows = slice_units,
            .slice_columns = columns,
            .slices = layout.slices(),
            .slice_stride_bytes = layout.slice_offset(1),
            .offset_bytes = offset == nullptr ? 0 : (layout.*offset)(0),
            .last_offset_bytes = offset == nullptr ? 0 : (layout.*offset)(layout.slices() - 1)};
}

/// Every route of every token at once. The kernels look the experts up themselves.
void run_routes(const Context& context, const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                Rows output) {
    const Scratch& scratch = context.scratch;
    const ExpertLayout& layout = experts.layout;
    const ExpertMatrices matrices = matrices_of(layout);
    const RoutedExperts routed = {experts.table, routes};
    const int visits = routes.count * routes.width;
    const Rows gates = scratch.gates.rows(visits, layout.width);
    const Rows ups = scratch.ups.rows(visits, layout.width);

    VectorInput vectors = {input, {}};
    if (info_of(layout.gate_type).quantised || info_of(layout.up_type).quantised) {
        vectors.rounded = scratch.rounded.rows(input.count, layout.hidden / rounding_block);
        round_rows(context.stream, input, vectors.rounded);
    }
    matvec_gate_and_up(context.stream, routed, vectors, {matrices.gate, gates}, {matrices.up, ups});
    if (layout.biased) {
        add_unit_biases(context.stream, routed, matrices, gates, ups);
    }

    VectorInput units = {ups, {}};
    if (info_of(layout.down_type).quantised) {
        units.rounded = scratch.rounded.rows(visits, layout.width / rounding_block);
        round_gated_rows(context.stream, ups, gates, layout.activation, units.rounded);
    } else {
        gate(context.stream, ups, gates, layout.activation);
    }
    matvec_down(context.stream, routed, units, {matrices.down, output});
    if (layout.biased) {
        add_output_biases(context.stream, routed, matrices.down_bias, output);
    }
}

}  // namespace

ExpertMatrices matrices_of(const ExpertLayout& layout) {
    ExpertMatrices matrices;
    matrices.activation = layout.activation;
    matrices.gate = by_units(layout, layout.gate_type, layout.hidden, nullptr);
    matrices.up = by_units(layout, layout.up_type, layout.hidden, &ExpertLayout::up_offset);

    SlicedMatrix& down = matrices.down = by_units(layout, layout.down_type, layout.hidden, &ExpertLayout::down_offset);
    std::swap(down.rows, down.columns);
    down.slice_rows = round_up(layout.hidden, tile_rows);  // Threads read the last panel's padding rows too.
    down.slice_columns = slice_units;

    if (layout.biased) {
        const int last = layout.slices() - 1;
        matrices.gate_bias = by_units(layout, WeightType::f32, 1, &ExpertLayout::gate_bias_offset);
        matrices.up_bias = by_units(layout, WeightType::f32, 1, &ExpertLayout::up_bias_offset);
        matrices.down_bias = single_slice({WeightType::f32, layout.hidden, 1});
        matrices.down_bias.last_offset_bytes = layout.slice_offset(last) + layout.down_bias_offset(last);
    }
    return matrices;
}

void run_experts(const Context& context, const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                 Rows output) {
    for (int first = 0; first < input.count; first += max_routed_tokens) {
        const int count = std::min(max_routed_tokens, input.count - first);
        run_routes(context, experts, input.rows(first, count), routes.rows(first, count), output.rows(first, count));
    }
}

void run_feed_forward(const Context& context, const BlockInput& input, const FeedForward& block) {
    const Scratch& scratch = context.scratch;
    const int tokens = input.rows.count;
    const auto rounds = [](WeightType type) { return info_of(type).quantised; };
    // The input may yet have to be rounded, into the start of the same region.
    int rounded_blocks = tokens * (input.rows.width / rounding_block);
    const auto units_for = [&](WeightType down, Rows gates, Rows ups) {
        Units units = {gates, {ups, {}}};
        if (rounds(down)) {
            const int blocks = ups.width / rounding_block;
            const int first = std::exchange(rounded_blocks, rounded_blocks + ups.count * blocks);
            units.values.rounded = dense_rows(scratch.rounded.rows(1, rounded_blocks).data + first, ups.count, blocks);
        }
        return units;
    };
    FusedFeedForward job = {};
    if (block.experts.table != nullptr) {
        const ExpertLayout& layout = block.experts.layout;
        const int visits = tokens * block.routes.width;
        job.experts = {block.experts.table, block.routes};
        job.matrices = matrices_of(layout);
        job.routed_units = units_for(layout.down_type, scratch.gates.rows(visits, layout.width),
                                     scratch.ups.rows(visits, layout.width));
        job.routed_output = block.routed_output;
    }
    if (block.down.weights.rows > 0) {
        job.dense_gate = block.gate.weights;
        job.dense_up = block.up.weights;
        job.dense_down = block.down.weights;
        job.dense_units = units_for(job.dense_down.type, block.gate.output, block.up.output);
        job.dense_output = block.down.output;
        job.dense_activation = block.activation;
    }
    if (job.ranks() > 0) {
        const int widest = std::max(job.routed_units.gates.width, job.dense_units.gates.width);
        job.tickets = scratch.tickets.rows(tokens * job.ranks(), divide_up(widest, rounding_block));
        const std::array types = {job.matrices.gate.type, job.matrices.up.type, job.dense_gate.type, job.dense_up.type};
        feed_forward(context.stream, job, vectors_of(context, input, std::ranges::any_of(types, rounds)));
    }
}

}  // namespace moe::gpu
