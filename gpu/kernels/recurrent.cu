// The two operations that carry state along a sequence: the causal convolution and the delta rule.
#include "gpu/kernels/runs.cuh"

namespace moe::gpu {
namespace {

/// Decoding takes one launch, whose shape depends only on the number of tokens. Otherwise each run takes its own.
template <class Launch>
void for_each_launch(const BatchView& batch, int tokens, Launch launch_for) {
    if (tokens <= max_decode_tokens) {
        launch_for(RunFinder{batch.slots, 0, tokens, tokens});
        return;
    }
    for (const Run& run : batch.runs) {
        launch_for(RunFinder{batch.slots, run.first_row, run.count, 1});
    }
}

constexpr int convolution_tokens = 16;
static_assert(convolution_tokens >= max_convolution_taps - 1, "only a run's first thread may need the history");

/// A thread for each channel of each `convolution_tokens` tokens.
__global__ void convolve_kernel(Convolution convolution, RunFinder finder) {
    const Run run = finder.own_run();
    const int channels = convolution.input.width;
    const int channel = grid_column();
    const int first = grid_row() * convolution_tokens;
    if (channel >= channels || first >= run.count) {
        return;
    }
    const int past = convolution.taps - 1;
    const Rows history =
        dense_rows(convolution.history + static_cast<size_t>(run.sequence) * past * channels, past, channels);
    const auto input_at = [&](int token) {
        return token < 0 ? history[past + token][channel] : convolution.input[run.first_row + token][channel];
    };
    for (int token = first; token < min(first + convolution_tokens, run.count); ++token) {
        float sum = 0;
        for (int tap = 0; tap <= past; ++tap) {
            sum += convolution.weights[tap * channels + channel] * input_at(token - past + tap);
        }
        convolution.output[run.first_row + token][channel] = silu(sum);
    }
    for (int age = 0; first == 0 && age < past; ++age) {
        history[age][channel] = input_at(run.firm() - past + age);
    }
}

// The columns of a head's state evolve apart, so a thread block takes 16 of them and keeps them in registers for a
// whole run. Four lanes share a column: of every 16 key indices, each lane has four.
constexpr int delta_columns = 16;
constexpr int column_lanes = 4;
constexpr int round_indices = 4 * column_lanes;
constexpr int max_rounds = max_delta_width / round_indices;
constexpr int delta_threads = delta_columns * column_lanes;
/// Asking for no more than this leaves each thread 168 registers, so that the state never spills. Shared memory allows
/// no more blocks either.
[[maybe_unused]] constexpr int delta_blocks_per_processor = 5;
/// Tokens are fetched this many at a time, each by the lanes of one column.
constexpr int delta_tokens = delta_columns;

struct alignas(16) Quad {
    float values[4];
};

/// What the recurrence needs of one token.
template <bool ByChannel>
struct DeltaToken {
    Quad key[max_rounds][column_lanes];
    Quad query[max_rounds][column_lanes];
    Quad decays[ByChannel ? max_rounds : 1][column_lanes];
    float values[delta_columns];
    float key_factor;  ///< normalises the key
    float query_factor;
    float decay;
    float beta;
};

/// Copies this lane's part of a vector, and returns the length of the whole.
MOE_DEVICE float fetch_vector(const float* source, int width, int lane, Quad (*target)[column_lanes]) {
    float squares = 0;
    for (int round = 0; round < width / round_indices; ++round) {
        Quad quad;
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            quad.values[index] = source[round * round_indices + 4 * lane + index];
            squares += quad.values[index] * quad.values[index];
        }
        target[round][lane] = quad;
    }
    return sqrtf(reduce_lanes<column_lanes>(squares, Sum{}));
}

template <bool ByChannel>
MOE_DEVICE void fetch_token(const DeltaRule& rule, int row, int head, int lane, DeltaToken<ByChannel>& token) {
    const int width = rule.head_width;
    const float* query = rule.mixed[row] + rule.key_head(head) * width;
    const float* values = rule.mixed[row] + (2 * rule.key_heads + head) * width + blockIdx.x * delta_columns;
    const float query_length = fetch_vector(query, width, lane, token.query);
    const float key_length = fetch_vector(query + rule.key_heads * width, width, lane, token.key);
    for (int column = lane; column < delta_columns; column += column_lanes) {
        token.values[column] = values[column];
    }
    for (int cell = 0; ByChannel && cell < width / column_lanes; ++cell) {
        const int channel = head * width + cell / 4 * round_indices + 4 * lane + cell % 4;
        const float logit = -rule.decay_rate[head] * (rule.alpha[row][channel] + rule.decay_bias[channel]);
        token.decays[cell / 4][lane].values[cell % 4] = expf(rule.decay_floor * sigmoid(logit));
    }
    if (lane == 0) {
        token.key_factor = 1 / fmaxf(key_length, rule.epsilon);
        token.query_factor = 1 / (fmaxf(query_length, rule.epsilon) * sqrtf(static_cast<float>(width)));
        token.decay = expf(rule.decay_rate[head] * softplus(rule.alpha[row][head] + rule.decay_bias[head]));
        token.beta = sigmoid(rule.beta[row][head]);
    }
}

/// One lane's part of a column of the state.
struct StateColumn {
    int lane;
    int width;
    float cells[max_rounds][4] = {};

    /// Calls `visit(cell, round, index)`. The loops have fixed bounds, or the cells could not stay in registers.
    template <class Visit>
    MOE_DEVICE void for_each_cell(Visit visit) {
#pragma unroll
        for (int round = 0; round < max_rounds; ++round) {
            if (round * round_indices < width) {
#pragma unroll
                for (int index = 0; index < 4; ++index) {
                    visit(cells[round][index], round, index);
                }
            }
        }
    }

    /// Where a cell lies, counted from the top of its column.
    MOE_DEVICE int offset(int round, int index) const {
        return (round * round_indices + 4 * lane + index) * width;
    }

    /// Takes in one token, and returns the column's output.
    template <bool ByChannel>
    MOE_DEVICE float advance(const DeltaToken<ByChannel>& token, int column) {
        float recalled = 0;
        for_each_cell([&](float& cell, int round, int index) {
            cell *= ByChannel ? token.decays[ByChannel ? round : 0][lane].values[index] : token.decay;
            recalled += cell * token.key[round][lane].values[index];
        });
        recalled = reduce_lanes<column_lanes>(recalled, Sum{}) * token.key_factor;
        const float correction = token.beta * (token.values[column] - recalled) * token.key_factor;
        float output = 0;
        for_each_cell([&](float& cell, int round, int index) {
            cell += correction * token.key[round][lane].values[index];
            output += cell * token.query[round][lane].values[index];
        });
        return reduce_lanes<column_lanes>(output, Sum{}) * token.query_factor;
    }
};

/// blockIdx.x picks the columns, and blockIdx.y the value head.
template <bool ByChannel>
__global__ void __launch_bounds__(delta_threads, delta_blocks_per_processor)
    delta_rule_kernel(DeltaRule rule, RunFinder finder) {
    const Run run = finder.own_run();
    if (run.count == 0) {
        return;
    }
    auto* tokens = shared_memory<DeltaToken<ByChannel>>();
    const int width = rule.head_width;
    const int head = blockIdx.y;
    const int lane = threadIdx.x % column_lanes;
    const int team = threadIdx.x / column_lanes;
    const int column = blockIdx.x * delta_columns + team;
    float* stored = rule.state + (static_cast<size_t>(run.sequence) * rule.value_heads + head) * width * width + column;

    StateColumn state = {lane, width};
    state.for_each_cell([&](float& cell, int round, int index) { cell = stored[state.offset(round, index)]; });
    for (int first = 0, count = 0; first < run.count; first += count) {
        count = min(delta_tokens, (first < run.firm() ? run.firm() : run.count) - first);
        const int first_row = run.first_row + first;
        // Spare teams fetch the last token again, since a shuffle needs its whole warp.
        fetch_token(rule, first_row + min(team, count - 1), head, lane, tokens[team]);
        __syncthreads();
        for (int token = 0; token < count; ++token) {
            const float output = state.advance(tokens[token], team);
            if (lane == 0) {
                rule.output[first_row + token][head * width + column] = output;
            }
        }
        if (first + count == run.firm()) {
            state.for_each_cell([&](float& cell, int round, int index) { stored[state.offset(round, index)] = cell; });
        }
        __syncthreads();
    }
}

}  // namespace

void convolve(const Stream& stream, const Convolution& convolution, const BatchView& batch) {
    for_each_launch(batch, convolution.input.count, [&](const RunFinder& finder) {
        Grid grid = thread_per_value(divide_up(finder.rows, convolution_tokens), convolution.input.width);
        grid.blocks.z = finder.starts;
        launch(stream, "convolve_kernel", convolve_kernel, grid, convolution, finder);
    });
}

void delta_rule(const Stream& stream, const DeltaRule& rule, const BatchView& batch, bool in_chunks) {
    for_each_launch(batch, rule.mixed.count, [&](const RunFinder& finder) {
        const bool by_channel = rule.decays_by_channel();
        if (in_chunks && !by_channel && finder.rows > max_decode_tokens) {
            delta_chunks(stream, rule, *std::ranges::find(batch.runs, finder.first_row, &Run::first_row));
            return;
        }
        const Grid grid = {dim3(rule.head_width / delta_columns, rule.value_heads, finder.starts), dim3(delta_threads),
                           delta_tokens * (by_channel ? sizeof(DeltaToken<true>) : sizeof(DeltaToken<false>))};
        launch(stream, "delta_rule_kernel", by_channel ? delta_rule_kernel<true> : delta_rule_kernel<false>, grid, rule,
               finder);
    });
}

}  // namespace moe::gpu
