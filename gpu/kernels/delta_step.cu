// A DeltaNet layer's decode step in one launch: convolution, delta rule, norm, gate and rounding.
//
// A thread block takes 32 columns of one value head's state, and convolves the queries, keys and values that they
// need. All the blocks of a key head read the same history of queries and keys, so only the last of them to finish
// renews it. That block also normalises the heads, which takes all their columns.
#include "gpu/kernels/rounding.cuh"
#include "gpu/kernels/runs.cuh"

namespace moe::gpu {
namespace {

constexpr int block_threads = max_delta_width;
constexpr int block_warps = block_threads / warp_lanes;
constexpr int block_columns = 32;
/// A thread has four neighbouring columns of every 16th row.
constexpr int row_threads = block_columns / 4;
constexpr int row_step = block_threads / row_threads;
constexpr int thread_rows = max_delta_width / row_step;

struct alignas(16) Quad {
    float of[4];
};

/// One channel of the convolution. With fewer taps than there is room for, the oldest are zero.
class Channel {
public:
    MOE_DEVICE Channel(const Convolution& convolution, const Run& run, int number)
        : convolution_(convolution), sequence_(run.sequence), number_(number) {
#pragma unroll
        for (int tap = 0; tap < max_step_taps; ++tap) {
            weights_[tap] = tap >= unused() ? convolution.weights[(tap - unused()) * channels() + number] : 0;
            window_[tap] = tap > unused() ? history(tap) : 0;
        }
    }

    MOE_DEVICE float input_at(int row) const {
        return convolution_.input[row][number_];
    }

    MOE_DEVICE float advance(float input) {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < max_step_taps; ++tap) {
            window_[tap] = tap + 1 < max_step_taps ? window_[tap + 1] : input;
            sum += tap >= unused() ? weights_[tap] * window_[tap] : 0;
        }
        return silu(sum);
    }

    MOE_DEVICE void store_history(const Run& run) const {
#pragma unroll
        for (int tap = 1; tap < max_step_taps; ++tap) {
            if (const int token = run.firm() + tap - max_step_taps; tap > unused()) {
                history(tap) = token < 0 ? history(tap + run.firm()) : input_at(run.first_row + token);
            }
        }
    }

private:
    MOE_DEVICE int channels() const {
        return convolution_.input.width;
    }
    MOE_DEVICE int unused() const {
        return max_step_taps - convolution_.taps;
    }
    MOE_DEVICE float& history(int tap) const {
        float* own = convolution_.history + static_cast<size_t>(sequence_) * (convolution_.taps - 1) * channels();
        return own[(tap - unused() - 1) * channels() + number_];
    }

    const Convolution& convolution_;
    int sequence_;
    int number_;
    float weights_[max_step_taps];
    float window_[max_step_taps];  ///< the latest inputs, oldest first
};

/// Sums over the rows of the state, for four columns. With these, one exchange between the warps serves a token.
struct alignas(16) RowTotals {
    static constexpr int with_key = 0;    ///< S'k, for each column
    static constexpr int with_query = 4;  ///< S'q
    static constexpr int key_squares = 8;
    static constexpr int query_squares = 9;
    static constexpr int key_dot_query = 10;
    static constexpr int count = 11;

    float of[count];
};

struct alignas(16) SharedToken {
    float query[max_delta_width];
    float key[max_delta_width];
    Quad values[row_threads];
    float decay;
    float beta;
};

/// One thread's cells of the state.
class StateCells {
public:
    MOE_DEVICE StateCells(const DeltaRule& rule, int sequence, int head, int column)
        : width_(rule.head_width),
          rows_(column < width_ ? width_ / row_step : 0),
          first_(reinterpret_cast<Quad*>(
              rule.state + ((static_cast<size_t>(sequence) * rule.value_heads + head) * width_ + row(0)) * width_ +
              column)) {
#pragma unroll
        for (int index = 0; index < thread_rows; ++index) {
            cells_[index] = index < rows_ ? stored(index) : Quad{};
        }
    }

    /// Takes in one token, and returns the output of the thread's columns. The whole block calls this.
    MOE_DEVICE Quad advance(const SharedToken& token, float epsilon) {
        const float decay = token.decay;
        const RowTotals totals = add_rows(token);
        const Quad values = token.values[threadIdx.x % row_threads];
        const float most = __fdividef(1, epsilon);
        const float key_factor = fminf(rsqrtf(totals.of[RowTotals::key_squares]), most);
        const float query_factor =
            fminf(rsqrtf(totals.of[RowTotals::query_squares]), most) * rsqrtf(static_cast<float>(width_));
        Quad output;
#pragma unroll
        for (int column = 0; column < 4; ++column) {
            const float recalled = decay * totals.of[RowTotals::with_key + column] * key_factor;
            const float correction = token.beta * (values.of[column] - recalled) * key_factor;
            output.of[column] = query_factor * (decay * totals.of[RowTotals::with_query + column] +
                                                correction * totals.of[RowTotals::key_dot_query]);
#pragma unroll
            for (int index = 0; index < thread_rows; ++index) {
                cells_[index].of[column] = decay * cells_[index].of[column] + correction * token.key[row(index)];
            }
        }
        return output;
    }

    MOE_DEVICE void store() const {
#pragma unroll
        for (int index = 0; index < thread_rows; ++index) {
            if (index < rows_) {
                stored(index) = cells_[index];
            }
        }
    }

private:
    static MOE_DEVICE int row(int index) {
        return threadIdx.x / row_threads + index * row_step;
    }
    MOE_DEVICE Quad& stored(int index) const {
        return first_[index * (row_step / 4) * width_];
    }

    MOE_DEVICE RowTotals add_rows(const SharedToken& token) const {
        __shared__ RowTotals totals[block_warps][row_threads];
        RowTotals own = {};
#pragma unroll
        for (int index = 0; index < thread_rows; ++index) {
            const float key = token.key[row(index)];
            const float query = token.query[row(index)];
            own.of[RowTotals::key_squares] += key * key;
            own.of[RowTotals::query_squares] += query * query;
            own.of[RowTotals::key_dot_query] += key * query;
#pragma unroll
            for (int column = 0; column < 4; ++column) {
                own.of[RowTotals::with_key + column] += cells_[index].of[column] * key;
                own.of[RowTotals::with_query + column] += cells_[index].of[column] * query;
            }
        }
#pragma unroll
        for (float& total : own.of) {
            total = reduce_lanes<warp_lanes, row_threads>(total, Sum{});
        }
        if (threadIdx.x % warp_lanes < row_threads) {
            totals[threadIdx.x / warp_lanes][threadIdx.x % row_threads] = own;
        }
        __syncthreads();
        RowTotals all = {};
#pragma unroll
        for (const auto& of_warp : totals) {
#pragma unroll
            for (int index = 0; index < RowTotals::count; ++index) {
                all.of[index] += of_warp[threadIdx.x % row_threads].of[index];
            }
        }
        return all;
    }

    int width_;
    int rows_;
    Quad* first_;
    Quad cells_[thread_rows];
};

/// A warp normalises and gates one head of one token.
MOE_DEVICE void finish_head(const DeltaBlock& block, const VectorOutput& heads, int row, int head) {
    constexpr int batch = max_delta_width / warp_lanes;
    const int width = block.rule.head_width;
    const int lane = threadIdx.x % warp_lanes;
    float values[batch], gates[batch], weights[batch];
#pragma unroll
    for (int index = 0; index < batch; ++index) {
        const int column = min(lane + index * warp_lanes, width - 1);
        values[index] = load_from_other_block(heads.floats[row] + head * width + column);
        gates[index] = block.gates[row][head * width + column];
        weights[index] = block.norm.weights[column];
    }
    float squares = 0;
#pragma unroll
    for (int index = 0; index < batch; ++index) {
        squares += lane + index * warp_lanes < width ? values[index] * values[index] : 0;
    }
    const float factor = norm_factor(reduce_lanes<warp_lanes>(squares, Sum{}), block.norm);
#pragma unroll
    for (int index = 0; index < batch; ++index) {
        if (const int column = lane + index * warp_lanes; column < width) {
            store_input(heads, row, head * width + column,
                        values[index] * factor * weights[index] *
                            (block.activation.kind == Activation::silu ? silu(gates[index]) : sigmoid(gates[index])));
        }
    }
}

/// blockIdx.x picks the columns, y the value head, and z the row at which a run may open.
__global__ void __launch_bounds__(block_threads, 4)
    delta_step_kernel(DeltaBlock block, RunFinder finder, VectorOutput heads, RowsOf<uint32_t> tickets) {
    __shared__ SharedToken tokens[max_decode_tokens];
    const Run run = finder.own_run();
    if (run.count == 0) {
        return;
    }
    const DeltaRule& rule = block.rule;
    const int width = rule.head_width;
    const int head = blockIdx.y;
    const int key_head = rule.key_head(head);
    const int thread = threadIdx.x;
    const int first_column = blockIdx.x * block_columns;
    const int column = first_column + thread % row_threads * 4;
    StateCells state(rule, run.sequence, head, column);
    Channel query(block.convolution, run, key_head * width + min(thread, width - 1));
    Channel key(block.convolution, run, (rule.key_heads + key_head) * width + min(thread, width - 1));
    Channel value(block.convolution, run,
                  (2 * rule.key_heads + head) * width + min(first_column + thread % block_columns, width - 1));
    const float decay_rate = rule.decay_rate[head];
    const float decay_bias = rule.decay_bias[head];

#pragma unroll 1
    for (int index = 0; index < run.count; ++index) {
        const int row = run.first_row + index;
        const float inputs[] = {query.input_at(row), key.input_at(row), value.input_at(row), rule.alpha[row][head],
                                rule.beta[row][head]};
        SharedToken& token = tokens[index];
        token.query[thread] = thread < width ? query.advance(inputs[0]) : 0;
        token.key[thread] = thread < width ? key.advance(inputs[1]) : 0;
        if (thread < block_columns) {
            token.values[thread / 4].of[thread % 4] = value.advance(inputs[2]);
        }
        if (thread == block_threads - 1) {
            token.decay = expf(decay_rate * softplus(inputs[3] + decay_bias));
            token.beta = sigmoid(inputs[4]);
        }
    }
    __syncthreads();
    if (thread < block_columns && first_column + thread < width) {
        value.store_history(run);
    }
    for (int row = run.first_row; row < run.first_row + run.count; ++row) {
        const Quad output = state.advance(tokens[row - run.first_row], rule.epsilon);
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            if (thread < row_threads && column < width) {
                heads.floats[row][head * width + column + index] = output.of[index];
            }
        }
        if (row + 1 == run.first_row + run.firm()) {
            state.store();
        }
        __syncthreads();
    }

    const int group = rule.value_heads / rule.key_heads;
    if (!is_last_to_arrive(tickets[blockIdx.z] + key_head, gridDim.x * group)) {
        return;
    }
    if (thread < width) {
        query.store_history(run);
        key.store_history(run);
    }
    for (int task = thread / warp_lanes; task < run.count * group; task += block_warps) {
        finish_head(block, heads, run.first_row + task / group, rule.value_head(key_head, task % group));
    }
}

}  // namespace

void delta_step(const Stream& stream, const DeltaBlock& block, const TokenSlot* slots, const VectorOutput& heads,
                RowsOf<uint32_t> tickets) {
    const int tokens = heads.floats.count;
    const Grid grid = {dim3(divide_up(block.rule.head_width, block_columns), block.rule.value_heads, tokens),
                       dim3(block_threads)};
    launch(stream, "delta_step_kernel", delta_step_kernel, grid, block, RunFinder{slots, 0, tokens, tokens}, heads,
           tickets);
}

}  // namespace moe::gpu
