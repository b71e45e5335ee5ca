#include "cpu/matmul.h"

#include <algorithm>

namespace moe::cpu {
namespace {

constexpr size_t max_projections = 8;

/// A chunk of tokens should stay in the L2 cache while the weights stream past it.
int chunk_tokens(int tokens, int token_bytes) {
    constexpr int cache_budget_bytes = 192 * kibibyte;
    const int limit = std::clamp(cache_budget_bytes / std::max(token_bytes, 1) / 4 * 4, 24, max_product_tokens);
    return std::min(limit, round_up(divide_up(tokens, divide_up(tokens, limit)), 4));
}

void multiply_chunk(const Processor& processor, const Projection& projection, RowsOf<const std::byte> input,
                    Range tokens, Range panels) {
    const std::byte* inputs[max_product_tokens];
    float* outputs[max_product_tokens];
    for (int token = tokens.begin; token < tokens.end; ++token) {
        inputs[token - tokens.begin] = input[token];
        outputs[token - tokens.begin] = projection.output[token];
    }
    processor.kernels.multiply({projection.weights, panels.begin, panels.end, tokens.size(), inputs, outputs, false,
                                nullptr, processor.prefetching});
}

/// The panels of a matrix that a node holds and multiplies.
Range panels_of(const Workers& workers, int node, const Matrix& matrix) {
    return workers.share_of(node, divide_up(matrix.rows, tile_rows));
}

/// A node's items are its panels of each matrix in turn, once for each chunk of tokens.
void multiply_together(Processor& processor, ProductInputs& inputs, int tokens,
                       std::span<const Projection> projections) {
    Workers& workers = processor.workers;
    std::array<RowsOf<const std::byte>, max_projections> forms;
    for (size_t index = 0; index < projections.size(); ++index) {
        forms[index] = inputs.for_type(projections[index].weights.type);
    }
    const int chunk = chunk_tokens(tokens, forms[0].stride);
    const int chunks = divide_up(tokens, chunk);
    std::array<Range, Workers::max_nodes> items;
    for (int node = 0; node < std::ssize(workers.nodes()); ++node) {
        for (const Projection& projection : projections) {
            items[node].end += chunks * panels_of(workers, node, projection.weights).size();
        }
    }
    const auto task = [&](Range claimed, const Worker& worker) {
        for_each_row(claimed, items[worker.node].end / chunks, [&](int chunk_index, Range panels) {
            const Range chunk_range = {chunk_index * chunk, std::min(tokens, (chunk_index + 1) * chunk)};
            for (size_t index = 0; index < projections.size(); ++index) {
                const Range held = panels_of(workers, worker.node, projections[index].weights);
                const Range own = {held.begin + std::max(panels.begin, 0),
                                   held.begin + std::min(panels.end, held.size())};
                if (own.size() > 0) {
                    multiply_chunk(processor, projections[index], forms[index], chunk_range, own);
                }
                panels = {panels.begin - held.size(), panels.end - held.size()};
            }
        });
    };
    const Phase phase = {items, task};
    workers.run({&phase, 1});
}

/// `input` has the head's columns alone.
void multiply_head(const Processor& processor, const Projection& projection, ConstRows input, Range panels,
                   const Worker& worker) {
    const InputForm form = input_form(projection.weights.type);
    const auto token_bytes = static_cast<int>(input_bytes(form, input.width));
    const int chunk = std::min<int>(max_product_tokens, worker_scratch_bytes / std::max(token_bytes, 1));
    for (int first = 0; first < input.count; first += chunk) {
        const int count = std::min(chunk, input.count - first);
        RowsOf<const std::byte> tokens = {reinterpret_cast<const std::byte*>(input[first]), count, 0,
                                          static_cast<int>(input.stride * sizeof(float))};
        if (form != InputForm::floats) {
            const RowsOf<std::byte> rounded = dense_rows(worker.scratch_memory, count, token_bytes);
            for (int token = 0; token < count; ++token) {
                processor.kernels.round_input(form, input[first + token], input.width, rounded[token]);
            }
            tokens = rounded;
        }
        multiply_chunk(processor, {projection.weights, projection.output.rows(first, count)}, tokens, {0, count},
                       panels);
    }
}

}  // namespace

void multiply_by_head(Processor& processor, ConstRows input, const Projection& projection) {
    const Matrix& weights = projection.weights;
    const int head_panels = weights.rows / (input.width / weights.columns) / tile_rows;
    std::array<Range, Workers::max_nodes> items;
    for (int node = 0; node < std::ssize(processor.workers.nodes()); ++node) {
        items[node] = panels_of(processor.workers, node, weights);
    }
    const auto task = [&](Range claimed, const Worker& worker) {
        for_each_row(claimed, head_panels, [&](int head, Range panels) {
            multiply_head(processor, projection, input.columns(head * weights.columns, weights.columns),
                          {head * head_panels + panels.begin, head * head_panels + panels.end}, worker);
        });
    };
    constexpr int least_panels = 4;  // which repay the rounding
    const Phase phase = {items, task, least_panels};
    processor.workers.run({&phase, 1});
}

void place_matrix(Workers& workers, const Matrix& matrix) {
    const size_t panel_bytes = packed_bytes(matrix.type, tile_rows, matrix.columns);
    for (int node = 0; node < std::ssize(workers.nodes()); ++node) {
        const Range panels = panels_of(workers, node, matrix);
        workers.place({const_cast<std::byte*>(matrix.tiles) + panels.begin * panel_bytes, panels.size() * panel_bytes},
                      node);
    }
}

void matmul(Processor& processor, ProductInputs& inputs, ConstRows input, std::span<const Projection> projections) {
    inputs.reset(input);
    for (size_t first = 0; first < projections.size(); first += max_projections) {
        multiply_together(processor, inputs, input.count,
                          projections.subspan(first, std::min(max_projections, projections.size() - first)));
    }
}

}  // namespace moe::cpu
