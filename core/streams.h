// A residual of several streams, which lie side by side in a row. Each block reads a mixture of them, and adds its
// result to each with a gain of its own. The field calls these hyper-connections.
#pragma once

#include "core/fused_operations.h"

namespace moe {

constexpr int residual_streams = 4;

struct StreamGates {
    ConstRows logits;
    const float *scales = nullptr, *biases = nullptr;  ///< optional, both or neither: one for each column

    MOE_HOST_DEVICE float at(int row, int column) const {
        return scales == nullptr ? logits[row][column] : logits[row][column] * scales[column] + biases[column];
    }
};

/// output = the sum over the streams of (sigmoid(gate) + floor) * stream. There is a gate for each stream, or a plain
/// logit for each value. With no gates, only the floor is left.
struct StreamRead {
    ConstRows streams;
    StreamGates gates;
    float floor = 0;
    Rows output;

    MOE_HOST_DEVICE bool gates_each_value() const { return gates.logits.width == streams.width; }
    MOE_HOST_DEVICE float weight(int row, int gate) const {
        return floor + (gates.logits.data == nullptr ? 0 : logistic(gates.at(row, gate)));
    }
};

/// Stream j becomes gains[j] * the sum of the branches + the sum over i of shares[i][j] * stream i.
struct StreamMixture {
    float gains[residual_streams];
    float shares[residual_streams][residual_streams];

    MOE_HOST_DEVICE void apply(float* first_stream, int stream_width, float branches) const {
        float before[residual_streams];
        for (int stream = 0; stream < residual_streams; ++stream) {
            before[stream] = first_stream[stream * stream_width];
        }
        for (int to = 0; to < residual_streams; ++to) {
            float sum = gains[to] * branches;
            for (int from = 0; from < residual_streams; ++from) {
                sum += shares[from][to] * before[from];
            }
            first_stream[to * stream_width] = sum;
        }
    }

    /// Divides each row of the shares by its sum, or else each column.
    MOE_HOST_DEVICE void balance(bool by_rows, float epsilon) {
        for (int line = 0; line < residual_streams; ++line) {
            float sum = epsilon;
            for (int other = 0; other < residual_streams; ++other) {
                sum += by_rows ? shares[line][other] : shares[other][line];
            }
            const float factor = 1 / sum;
            for (int other = 0; other < residual_streams; ++other) {
                (by_rows ? shares[line][other] : shares[other][line]) *= factor;
            }
        }
    }
};

/// The gains are twice the sigmoids of the first gates. Without rounds of Sinkhorn's balancing, each stream keeps its
/// own values. With them, the other gates make the shares, by a softmax of each row and then by balancing.
struct StreamWrite {
    Rows streams;
    Branches branches;
    StreamGates gates;
    int rounds = 0;
    float epsilon = 0;

    MOE_HOST_DEVICE StreamMixture mixture(int row) const {
        StreamMixture result;
        for (int from = 0; from < residual_streams; ++from) {
            result.gains[from] = 2 * logistic(gates.at(row, from));
            float peak = -INFINITY;
            for (int to = 0; to < residual_streams; ++to) {
                const float own = from == to ? 0 : -INFINITY;
                result.shares[from][to] = rounds == 0 ? own : gates.at(row, (from + 1) * residual_streams + to);
                peak = fmaxf(peak, result.shares[from][to]);
            }
            float total = 0;
            for (float& share : result.shares[from]) {
                total += share = expf(share - peak);
            }
            for (float& share : result.shares[from]) {
                share = share / total + epsilon;
            }
        }
        for (int round = 0; round < rounds; ++round) {
            if (round > 0) {
                result.balance(true, epsilon);
            }
            result.balance(false, epsilon);
        }
        return result;
    }
};

/// Each stream of the output is the value, opened as far as that stream of the keys matches that of the queries.
struct StreamMatch {
    ConstRows keys;
    ConstRows queries;
    ConstRows value;
    Rows output;

    MOE_HOST_DEVICE float opening(float dot) const {
        const float root = sqrtf(fabsf(dot) / sqrtf(static_cast<float>(value.width)));
        return logistic(dot < 0 ? -root : root);
    }
};

}  // namespace moe
