#include "cpu/residual.h"

#include <algorithm>
#include <numeric>

namespace moe::cpu {
namespace {

/// Intermediate values stay on the stack, so many columns at a time.
constexpr int piece_columns = 256;

template <class Visit>
void for_each_piece(int width, const Visit& visit) {
    for (int first = 0; first < width; first += piece_columns) {
        visit(first, std::min(piece_columns, width - first));
    }
}

/// Without their scale.
void sum_branches(const Kernels& kernels, const Branches& branches, int row, int first, int count, float* sums) {
    std::fill_n(sums, count, 0.0F);
    if (branches.dense.data != nullptr) {
        const float opening = branches.dense_gates.data == nullptr ? 1 : logistic(*branches.dense_gates[row]);
        kernels.add(sums, branches.dense[row] + first, opening, count);
    }
    for (const ConstRows part : {branches.routed.by_caller, branches.routed.by_cpu}) {
        if (part.data != nullptr) {
            kernels.add(sums, part[row] + first, 1, count);
        }
    }
}

void add_normalised_routed(const Kernels& kernels, const ExpertSums& routed, int row, const Norm& norm, float* target) {
    float sums[piece_columns];
    float squares = 0;
    for_each_piece(norm.width, [&](int first, int count) {
        sum_branches(kernels, {.routed = routed}, row, first, count, sums);
        squares += std::transform_reduce(sums, sums + count, sums, 0.0F);
    });
    const float factor = 1 / std::sqrt(squares / static_cast<float>(norm.width) + norm.epsilon);
    for_each_piece(norm.width, [&](int first, int count) {
        sum_branches(kernels, {.routed = routed}, row, first, count, sums);
        for (int index = 0; index < count; ++index) {
            target[first + index] += sums[index] * (norm.weights == nullptr ? 1 : factor * norm.weights[first + index]);
        }
    });
}

}  // namespace

void add_normalised(Processor& processor, Rows target, const Branches& branches, const BranchNorms& norms) {
    const Kernels& kernels = processor.kernels;
    const int width = target.width;
    processor.for_rows(target.count, 4 * width, [&](int row) {
        float* sum = branches.dense[row];
        if (norms.dense != nullptr) {
            kernels.normalise(sum, {norms.dense, width, norms.epsilon}, sum);
        }
        if (!Branches{.routed = branches.routed}.is_empty()) {
            add_normalised_routed(kernels, branches.routed, row, {norms.routed, width, norms.epsilon}, sum);
        }
        kernels.normalise(sum, {norms.sum, width, norms.epsilon}, sum);
        const float scale = norms.residual_scale == nullptr ? 1 : *norms.residual_scale;
        std::transform(sum, sum + width, target[row], target[row],
                       [scale](float branch, float residual) { return scale * (residual + branch); });
    });
}

void read_streams(Processor& processor, const StreamRead& read) {
    const Kernels& kernels = processor.kernels;
    const int width = read.output.width;
    processor.for_rows(read.output.count, 2 * read.streams.width, [&](int row) {
        float* output = read.output[row];
        std::fill_n(output, width, 0.0F);
        for (int stream = 0; stream < residual_streams; ++stream) {
            const float* values = read.streams[row] + stream * width;
            kernels.add(output, values, read.gates_each_value() ? read.floor : read.weight(row, stream), width);
            for_each_piece(read.gates_each_value() ? width : 0, [&](int first, int count) {
                float opened[piece_columns];
                kernels.gate(values + first, read.gates.logits[row] + stream * width + first, Activation::sigmoid, 1,
                             count, opened);
                kernels.add(output + first, opened, 1, count);
            });
        }
    });
}

void write_streams(Processor& processor, const StreamWrite& write) {
    const int width = write.streams.width / residual_streams;
    processor.for_rows(write.streams.count, 2 * write.streams.width, [&](int row) {
        const StreamMixture mixture = write.mixture(row);
        for_each_piece(width, [&](int first, int count) {
            float sums[piece_columns];
            sum_branches(processor.kernels, write.branches, row, first, count, sums);
            float streams[residual_streams * piece_columns];  // where the compiler can see that they do not overlap
            for (int stream = 0; stream < residual_streams; ++stream) {
                std::copy_n(write.streams[row] + stream * width + first, count, streams + stream * piece_columns);
            }
            for (int index = 0; index < count; ++index) {
                mixture.apply(streams + index, piece_columns, write.branches.scale * sums[index]);
            }
            for (int stream = 0; stream < residual_streams; ++stream) {
                std::copy_n(streams + stream * piece_columns, count, write.streams[row] + stream * width + first);
            }
        });
    });
}

void match_streams(Processor& processor, const StreamMatch& match) {
    const int width = match.value.width;
    processor.for_rows(match.output.count, 2 * match.output.width, [&](int row) {
        for (int start = 0; start < match.output.width; start += width) {
            const float* key = match.keys[row] + start;
            const float opening =
                match.opening(std::transform_reduce(key, key + width, match.queries[row] + start, 0.0F));
            std::transform(match.value[row], match.value[row] + width, match.output[row] + start,
                           [opening](float value) { return opening * value; });
        }
    });
}

}  // namespace moe::cpu
