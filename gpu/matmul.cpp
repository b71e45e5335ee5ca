#include "gpu/matmul.h"

#include <algorithm>

#include "gpu/kernels/kernels.h"

namespace moe::gpu {
namespace {

void multiply_vectors(const Context& context, ConstRows input, std::span<const Projection> projections) {
    VectorInput vectors = {input, {}};
    if (std::ranges::any_of(projections, [](const Projection& each) { return info_of(each.weights.type).quantised; })) {
        vectors.rounded = context.scratch.rounded.rows(input.count, input.width / rounding_block);
        round_rows(context.stream, input, vectors.rounded);
    }
    matvec(context.stream, projections, vectors);
}

void multiply_batch(const Context& context, ConstRows input, std::span<const Projection> projections) {
    for (int first = 0; first < input.count; first += max_pass_tokens) {
        const int count = std::min(max_pass_tokens, input.count - first);
        BatchProduct product(context, input.rows(first, count));
        for (const Projection& projection : projections) {
            const Rows output = projection.output.rows(first, count);
            product.multiply(single_slice(projection.weights), {1, {projection.weights.tiles}}, output);
            scale_rows(context.stream, output, product.scales());
        }
    }
}

}  // namespace

void matmul(const Context& context, ConstRows input, std::span<const Projection> projections) {
    if (input.count <= max_decode_tokens) {
        multiply_vectors(context, input, projections);
    } else {
        multiply_batch(context, input, projections);
    }
}

void gated_matmul(const Context& context, Rows values, ConstRows gates, Activation activation,
                  const Projection& projection) {
    if (values.count > max_decode_tokens || !info_of(projection.weights.type).quantised) {
        gate(context.stream, values, gates, activation);
        matmul(context, values, {&projection, 1});
        return;
    }
    const VectorInput vectors = {values, context.scratch.rounded.rows(values.count, values.width / rounding_block)};
    round_gated_rows(context.stream, values, gates, activation, vectors.rounded);
    matvec(context.stream, {&projection, 1}, vectors);
}

BatchProduct::BatchProduct(const Context& context, ConstRows input, std::span<const GroupRow> visitors)
    : context_(context),
      input_(input),
      visitors_(visitors.data()),
      tokens_(visitors.empty() ? input.count : static_cast<int>(visitors.size())),
      scales_(context.scratch.input_scales.rows(tokens_, 1).data) {}

void BatchProduct::multiply(const SlicedMatrix& matrix, const Starts& starts, Rows output) {
    const PlainRows& input = plain_input(matrix.type == WeightType::f32 ? Precision::single : Precision::half);
    const Region<std::byte>& room = context_.scratch.plain_weights;
    const int panels = static_cast<int>(room.size / (starts.count * tile_rows * input.row_bytes()));
    const int step = std::max(panels, 1) * tile_rows;
    for (int first = 0; first < matrix.rows; first += step) {
        const int count = std::min(step, matrix.rows - first);
        const int rows = starts.count * count;
        const PlainRows weights = {room.rows(rows, input.row_bytes()).data, input.precision, rows, input.pitch};
        unpack_weights(context_.stream, matrix, starts, first, weights);
        context_.cublas.multiply(weights, input, output.columns(first, count), starts.count);
    }
}

const PlainRows& BatchProduct::plain_input(Precision precision) {
    if (!plain_input_ || plain_input_->precision != precision) {
        PlainRows plain = {nullptr, precision, tokens_, round_up(input_.width, pitch_multiple)};
        plain.data = context_.scratch.plain_input.rows(tokens_, plain.row_bytes()).data;
        convert_input(context_.stream, input_, visitors_, plain, scales_);
        plain_input_ = plain;
    }
    return *plain_input_;
}

}  // namespace moe::gpu
