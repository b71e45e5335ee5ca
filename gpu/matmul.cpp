#include "gpu/matmul.h"

#include <algorithm>
#include <array>

#include "gpu/kernels/kernels.h"

namespace moe::gpu {
namespace {

bool has_codes(const Projection& projection) {
    return info_of(projection.weights.type).quantised;
}

bool multiplies_tiles(const Context& context, int tokens) {
    return tokens > max_decode_tokens &&
           context.uses_tensor_cores(tokens > max_short_prompt_tokens ? Operation::long_products
                                                                      : Operation::short_products);
}

/// For the quantised projections. Null gates leave the values as they are.
void multiply_by_tiles(const Context& context, ConstRows values, ConstRows gates, Activation activation,
                       std::span<const Projection> projections) {
    const RowsOf<RoundedSpan> rounded = context.scratch.prompt_input.rows(values.count, spans_of(values.width));
    for (const int block : {span_columns, rounding_block}) {
        const auto is_wanted = [&](const Projection& each) {
            return has_codes(each) && prompt_rounding_block(each.weights.type) == block;
        };
        auto next = std::ranges::find_if(projections, is_wanted);
        if (next != projections.end()) {
            round_spans(context.stream, {values, gates, activation, rounded, block});
        }
        while (next != projections.end()) {
            std::array<TileProduct, 8> products;
            size_t count = 0;
            for (; count < products.size() && next != projections.end(); ++count) {
                products[count] = {single_slice(next->weights), {}, next->weights.tiles, next->output};
                next = std::find_if(next + 1, projections.end(), is_wanted);
            }
            multiply_tiles_of_tokens(context.stream, {products.data(), count},
                                     {rounded, divide_up(values.count, product_tokens)});
        }
    }
}

void multiply_batch(const Context& context, ConstRows input, std::span<const Projection> projections) {
    const bool by_tiles = multiplies_tiles(context, input.count) && std::ranges::any_of(projections, has_codes);
    if (by_tiles) {
        multiply_by_tiles(context, input, {}, {}, projections);
    }
    for (int first = 0; first < input.count; first += max_pass_tokens) {
        const int count = std::min(max_pass_tokens, input.count - first);
        BatchProduct product(context, input.rows(first, count));
        for (const Projection& projection : projections) {
            if (!(by_tiles && has_codes(projection))) {
                const Rows output = projection.output.rows(first, count);
                product.multiply(single_slice(projection.weights), {1, {projection.weights.tiles}}, output);
                scale_rows(context.stream, output, product.scales());
            }
        }
    }
}

/// The weights are unpacked for as many heads at a time as there is room for.
void multiply_plain_heads(const Context& context, const PlainRows& input, int heads, const Projection& projection) {
    const auto& [matrix, output] = projection;
    const Region<std::byte>& room = context.scratch.plain_weights;
    const int head_rows = matrix.rows / heads;
    PlainRows weights = {room.data, input.precision, 0, round_up(matrix.columns, pitch_multiple)};
    const int room_rows = std::max<int>(room.size / weights.row_bytes() / tile_rows, 1) * tile_rows;
    for (int first = 0; first < matrix.rows; first += weights.count) {
        const int together = std::clamp(room_rows / head_rows, 1, heads - first / head_rows);
        weights.count = together * std::min(room_rows, head_rows - first % head_rows);
        weights.data = room.rows(weights.count, weights.row_bytes()).data;
        unpack_weights(context.stream, single_slice(matrix), {1, {matrix.tiles}}, first, weights);
        PlainRows own = input;
        own.data += first / head_rows * matrix.columns * (input.row_bytes() / input.pitch);
        context.cublas.multiply_by_head(weights, own, matrix.columns, output.columns(first, weights.count), together);
    }
}

}  // namespace

VectorOutput input_for(const Context& context, WeightType type, Rows floats) {
    return {floats, info_of(type).quantised ? context.scratch.rounded.rows(floats.count, floats.width / rounding_block)
                                            : RowsOf<RoundedBlock>()};
}

VectorInput vectors_of(const Context& context, const BlockInput& input, bool needs_rounding) {
    const auto [count, blocks] = std::pair(input.rows.count, input.rows.width / rounding_block);
    if (!needs_rounding) {
        return {input.rows, {}};
    }
    if (input.is_rounded) {
        return {input.rows, context.scratch.rounded_input.rows(count, blocks)};
    }
    const RowsOf<RoundedBlock> rounded = context.scratch.rounded.rows(count, blocks);
    round_rows(context.stream, input.rows, rounded);
    return {input.rows, rounded};
}

void multiply_vectors(const Context& context, const VectorInput& input, std::span<const Projection> projections) {
    if (context.takes_first(Operation::products) && input.floats.count == 1) {
        mixed_matvec(context.stream, projections, input);
        return;
    }
    const bool uses_tensor_cores =
        context.uses_tensor_cores(Operation::batched_products) && input.floats.count >= min_tensor_tokens;
    if (uses_tensor_cores) {
        tensor_matvec(context.stream, projections, input);
    }
    matvec(context.stream, projections, input, uses_tensor_cores);
}

void matmul(const Context& context, const BlockInput& input, std::span<const Projection> projections) {
    if (input.rows.count > max_decode_tokens) {
        multiply_batch(context, input.rows, projections);
        return;
    }
    multiply_vectors(context, vectors_of(context, input, std::ranges::any_of(projections, has_codes)), projections);
}

void multiply_by_head(const Context& context, ConstRows input, const Projection& projection) {
    if (input.count <= max_decode_tokens) {
        matvec(context.stream, {&projection, 1}, vectors_of(context, {input}, has_codes(projection)), false);
        return;
    }
    const Scratch& scratch = context.scratch;
    PlainRows plain = {nullptr, projection.weights.type == WeightType::f32 ? Precision::single : Precision::half, 0,
                       round_up(input.width, pitch_multiple)};
    const int step = std::clamp<int>(scratch.plain_input.size / plain.row_bytes(), 1, max_pass_tokens);
    for (int first = 0; first < input.count; first += step) {
        plain.count = std::min(step, input.count - first);
        plain.data = scratch.plain_input.rows(plain.count, plain.row_bytes()).data;
        float* scales = scratch.input_scales.rows(plain.count, 1).data;
        const Rows output = projection.output.rows(first, plain.count);
        convert_input(context.stream, input.rows(first, plain.count), nullptr, plain, scales);
        multiply_plain_heads(context, plain, input.width / projection.weights.columns, {projection.weights, output});
        scale_rows(context.stream, output, scales);
    }
}

void gated_matmul(const Context& context, Rows values, ConstRows gates, Activation activation,
                  const Projection& projection) {
    if (multiplies_tiles(context, values.count) && has_codes(projection)) {
        multiply_by_tiles(context, values, gates, activation, {&projection, 1});
        return;
    }
    if (values.count > max_decode_tokens || !has_codes(projection)) {
        gate(context.stream, values, gates, activation);
        matmul(context, {values}, {&projection, 1});
        return;
    }
    const VectorInput vectors = input_for(context, projection.weights.type, values);
    round_gated_rows(context.stream, values, gates, activation, vectors.rounded);
    multiply_vectors(context, vectors, {&projection, 1});
}

void warm_up(const Context& context) {
    const Scratch& scratch = context.scratch;
    const auto tokens = static_cast<int>(std::min<size_t>(scratch.input_scales.size, 512));
    if (tokens == 0) {
        return;
    }
    // The input's room is for single precision, so its second half can take the results.
    const size_t room = std::min(scratch.plain_input.size / scratch.input_scales.size / sizeof(float),
                                 scratch.plain_weights.size / sizeof(uint16_t) / 1024);
    const auto pitch = static_cast<int>(room / pitch_multiple * pitch_multiple);
    const PlainRows input = {scratch.plain_input.data, Precision::half, tokens, pitch};
    const PlainRows weights = {scratch.plain_weights.data, Precision::half, std::min(pitch / 2, 1024), pitch};
    auto* results = reinterpret_cast<float*>(input.data + tokens * input.row_bytes());
    context.cublas.multiply(weights, input, dense_rows(results, tokens, weights.count));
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
