// The delta rule for prompts, 16 tokens at a time, on the tensor cores.
//
// Within a chunk that starts from the state S, let d[i] be the decay from its start through token i, and D[i][j] that
// from token j to token i. Each token's correction u depends on the earlier ones, which one small matrix solves for:
//
//   T = inverse(1 + beta * D * K K', below the diagonal) * beta      U = T (V - d * K S)
//   P = D * Q K', up to the diagonal                                 output = d * Q S + P U
//                                                                    S = d[15] * S + K' (D[15] * U)
//
// T and P do not depend on the state. So each warp of a block first prepares one chunk, and then all pass through the
// four chunks in order, each with 16 columns of the state. Those are the rows of its products, so that the state can
// stay in the registers of its sums, in FP32. Only the operands are rounded to halves.
#include "gpu/kernels/fragments.cuh"

namespace moe::gpu {
namespace {

constexpr int chunk_tokens = 16;
constexpr int chunk_warps = 4;
constexpr int key_steps = max_delta_width / 16;

/// Two products side by side: 16 rows by 16 columns.
using Square = float[2][4];

/// What a warp prepares of one chunk. The padding spreads each access over all banks.
struct alignas(16) Chunk {
    using Vectors = uint4[chunk_tokens][2 * key_steps + 1];

    Vectors keys;  ///< of length 1, as halves
    Vectors queries;
    float couplings[chunk_tokens][chunk_tokens + 8];    ///< the matrix that T inverts
    uint16_t solution[chunk_tokens][chunk_tokens + 8];  ///< T
    Operand overlaps[warp_lanes];                       ///< P, as each lane holds it
    float decays[chunk_tokens];                         ///< d
    float decays_to_end[chunk_tokens];                  ///< D[15]
};

template <class T>
MOE_DEVICE T from_lane(T value, int lane) {
    return __shfl_sync(0xffffffffU, value, lane);
}

/// The row and column of a square at which a lane has its sum number [half][index].
MOE_DEVICE int row_of(int index) {
    return lane_g() + 8 * (index / 2);
}

MOE_DEVICE int column_of(int half, int index) {
    return 8 * half + 2 * lane_t() + index % 2;
}

template <class Visit>
MOE_DEVICE void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int place = 0; place < 8; ++place) {
        visit(place / 4, place % 4);
    }
}

/// square += left * right', where `right` lies as an operand A does.
MOE_DEVICE void add_product(Square& square, const Operand& left, const uint32_t (&right)[4]) {
    multiply_tiles(square[0], left.words, {right[0], right[2]});
    multiply_tiles(square[1], left.words, {right[1], right[3]});
}

/// The row that a lane names, so that `load_matrices` gives 16 columns as an operand A.
MOE_DEVICE const uint4* operand_row(const Chunk::Vectors& vectors, int step) {
    return &vectors[threadIdx.x % 16][2 * step + threadIdx.x / 16];
}

/// Tokens past the run's end repeat its last, and change nothing.
class ChunkMaker {
public:
    MOE_DEVICE ChunkMaker(const DeltaRule& rule, const Run& run, int first_token, Chunk& chunk)
        : rule_(rule), run_(run), first_token_(first_token), chunk_(chunk) {}

    /// The whole block calls this.
    MOE_DEVICE void make() const {
        Operand keys[key_steps];
        Operand queries[key_steps];
        load_vectors(rule_.key_heads + rule_.key_head(blockIdx.y), keys, chunk_.keys);
        load_vectors(rule_.key_head(blockIdx.y), queries, chunk_.queries);
        Square couplings = {};
        Square overlaps = {};
#pragma unroll
        for (int step = 0; step < key_steps; ++step) {
            add_product(couplings, keys[step], keys[step].words);
            add_product(overlaps, queries[step], keys[step].words);
        }

        const int token = threadIdx.x % chunk_tokens;
        const bool exists = first_token_ + token < run_.count;
        const float beta = exists ? sigmoid(rule_.beta[batch_row(token)][blockIdx.y]) : 0;
        const float exponent = decay_exponent(token, exists);
        for_each_sum([&](int half, int index) {
            const int row = row_of(index);
            const int column = column_of(half, index);
            const float decay = power_of_two(fminf(from_lane(exponent, row) - from_lane(exponent, column), 0));
            chunk_.couplings[row][column] = from_lane(beta, row) * decay * couplings[half][index];
            overlaps[half][index] = column <= row ? decay * overlaps[half][index] : 0;
        });
        chunk_.overlaps[threadIdx.x] = operand_of(overlaps[0], overlaps[1]);
        chunk_.decays[token] = power_of_two(exponent);
        chunk_.decays_to_end[token] = power_of_two(from_lane(exponent, chunk_tokens - 1) - exponent);
        __syncthreads();
        solve(token, beta);
        __syncthreads();
    }

private:
    MOE_DEVICE int batch_row(int token) const {
        return run_.first_row + min(first_token_ + token, run_.count - 1);
    }

    MOE_DEVICE void load_vectors(int head, Operand (&operands)[key_steps], Chunk::Vectors& shared) const {
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            const int token = lane_g() + 8 * second;
            const float* source = rule_.mixed[batch_row(token)] + head * rule_.head_width + 2 * lane_t();
            float values[2 * key_steps][2];
            float squares = 0;
#pragma unroll
            for (int index = 0; index < 4 * key_steps; ++index) {
                const bool is_inside = index / 4 * 16 < rule_.head_width;
                const float value = values[index / 2][index % 2] = is_inside ? source[index / 2 * 8 + index % 2] : 0;
                squares += value * value;
            }
            const float factor = rsqrtf(fmaxf(reduce_lanes<4>(squares, Sum{}), rule_.epsilon * rule_.epsilon));
#pragma unroll
            for (int octet = 0; octet < 2 * key_steps; ++octet) {
                const uint32_t pair = pack_halves(values[octet][0] * factor, values[octet][1] * factor);
                operands[octet / 2].words[octet % 2 * 2 + second] = pair;
                reinterpret_cast<uint32_t*>(&shared[token][octet])[lane_t()] = pair;
            }
        }
    }

    /// The logarithm to base 2 of the decay from the chunk's start through a token.
    MOE_DEVICE float decay_exponent(int token, bool exists) const {
        // A stronger decay leaves no less of the state, and its size would swamp the differences between later sums.
        constexpr float strongest = -40;
        const int head = blockIdx.y;
        const float own =
            rule_.decay_rate[head] * softplus(rule_.alpha[batch_row(token)][head] + rule_.decay_bias[head]);
        float sum = exists ? -at_most(-own * log2_of_e, -strongest) : 0;
#pragma unroll
        for (int distance = 1; distance < chunk_tokens; distance *= 2) {
            const float earlier = from_lane(sum, max(token - distance, 0));
            sum += token >= distance ? earlier : 0;
        }
        return sum;
    }

    /// Each lane finds one column of T, by forward substitution.
    MOE_DEVICE void solve(int column, float beta) const {
        float solved[chunk_tokens];
#pragma unroll
        for (int row = 0; row < chunk_tokens; ++row) {
            solved[row] = row == column ? beta : 0;
#pragma unroll
            for (int earlier = 0; earlier < row; ++earlier) {
                solved[row] -= chunk_.couplings[row][earlier] * solved[earlier];
            }
            chunk_.solution[row][column] = float_to_half(solved[row]);
        }
    }

    const DeltaRule& rule_;
    const Run& run_;
    int first_token_;
    Chunk& chunk_;
};

/// A warp's 16 columns of one head's state, as rows. A warp past the head's width repeats its last, and stores nothing.
class StateRows {
public:
    MOE_DEVICE StateRows(const DeltaRule& rule, const Run& run)
        : rule_(rule), run_(run), first_column_(min(own_column(), rule.head_width - 16)) {
        for_each_cell([](float& cell, const float& stored, int /*second*/) { cell = stored; });
    }

    MOE_DEVICE void load_values(int first_token, Square (&values)[chunk_warps]) const {
        const auto* start = reinterpret_cast<const std::byte*>(
            rule_.mixed[run_.first_row + first_token] +
            ((2 * rule_.key_heads + blockIdx.y) * rule_.head_width + first_column_ + lane_g()));
        const unsigned stride_bytes = sizeof(float) * rule_.mixed.stride;
#pragma unroll
        for (int chunk = 0; chunk < chunk_warps; ++chunk) {
            for_each_sum([&](int half, int index) {
                const unsigned token = min(chunk * chunk_tokens + column_of(half, index), run_.count - 1 - first_token);
                values[chunk][half][index] =
                    reinterpret_cast<const float*>(start + size_t{token} * stride_bytes)[index / 2 * 8];
            });
        }
    }

    /// The rule is linear in each row's state and values together. A power of two brings their peak to between 256 and
    /// 512, so that halves keep their precision whatever the model's range. Nothing grows 128 times within four chunks.
    MOE_DEVICE void rescale(const Square (&values)[chunk_warps]) {
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            const auto peak_of = [&](const Square& square, float peak) {
                for_each_sum([&](int half, int index) {
                    peak = index / 2 == second ? fmaxf(peak, fabsf(square[half][index])) : peak;
                });
                return peak;
            };
            float peak = 0;
#pragma unroll
            for (const Square& square : cells_) {
                peak = peak_of(square, peak);
            }
            peak *= inverse(scales_[second]);
#pragma unroll
            for (const Square& square : values) {
                peak = peak_of(square, peak);
            }
            peak = reduce_lanes<4>(peak, Maximum{});
            const float power = float_from_bits(bits_of(fminf(fmaxf(peak, 0x1p-50F), 0x1p50F)) & bits_of(INFINITY));
            const float scale = 256 * inverse(power);
            const float change = scale * inverse(scales_[second]);
            scales_[second] = scale;
#pragma unroll
            for (Square& square : cells_) {
                for_each_sum([&](int half, int index) { square[half][index] *= index / 2 == second ? change : 1; });
            }
        }
    }

    MOE_DEVICE void advance(const Chunk& chunk, int first_token, Square& values) {
        Square recalled = {};
        Square outputs = {};
#pragma unroll
        for (int step = 0; step < key_steps; ++step) {
            const Operand state = operand_of(cells_[step][0], cells_[step][1]);
            uint32_t words[4] = {};
            load_matrices(words, operand_row(chunk.keys, step));
            add_product(recalled, state, words);
            load_matrices(words, operand_row(chunk.queries, step));
            add_product(outputs, state, words);
        }
        for_each_sum([&](int half, int index) {
            const float decay = chunk.decays[column_of(half, index)];
            values[half][index] = values[half][index] * scales_[index / 2] - decay * recalled[half][index];
            outputs[half][index] *= decay;
        });
        uint32_t solution[4] = {};
        load_matrices(solution, &chunk.solution[threadIdx.x % 16][threadIdx.x / 16 * 8]);
        Square corrections = {};
        add_product(corrections, operand_of(values[0], values[1]), solution);

        const Operand overlaps = chunk.overlaps[threadIdx.x];
        add_product(outputs, operand_of(corrections[0], corrections[1]), overlaps.words);
        store_outputs(first_token, outputs);
        update(chunk, corrections);
    }

    MOE_DEVICE void store() {
        if (own_column() == first_column_) {
            for_each_cell([&](float& cell, float& stored, int second) { stored = cell * inverse(scales_[second]); });
        }
    }

private:
    static MOE_DEVICE int own_column() {
        return 16 * (blockIdx.x * chunk_warps + threadIdx.y);
    }

    /// Of a power of two.
    static MOE_DEVICE float inverse(float power) {
        return float_from_bits(2 * bits_of(1.0F) - bits_of(power));
    }

    template <class Visit>
    MOE_DEVICE void for_each_cell(const Visit& visit) {
        const int width = rule_.head_width;
        float* head =
            rule_.state + (static_cast<size_t>(run_.sequence) * rule_.value_heads + blockIdx.y) * width * width;
#pragma unroll
        for (int step = 0; step < key_steps; ++step) {
            if (16 * step < width) {
                for_each_sum([&](int half, int index) {
                    const int key = 16 * step + column_of(half, index);
                    visit(cells_[step][half][index], head[key * width + first_column_ + row_of(index)], index / 2);
                });
            }
        }
    }

    MOE_DEVICE void store_outputs(int first_token, const Square& outputs) const {
        const float factor = rsqrtf(static_cast<float>(rule_.head_width));
        const int tokens = own_column() == first_column_ ? run_.count - first_token : 0;
        float* start =
            rule_.output[run_.first_row + first_token] + (blockIdx.y * rule_.head_width + first_column_ + lane_g());
        for_each_sum([&](int half, int index) {
            float* target = start + column_of(half, index) * rule_.output.stride;
            const float output = outputs[half][index] * (factor * inverse(scales_[index / 2]));
            if (column_of(half, index) < tokens) {
                target[index / 2 * 8] = output;
            }
        });
    }

    MOE_DEVICE void update(const Chunk& chunk, Square& corrections) {
        for_each_sum(
            [&](int half, int index) { corrections[half][index] *= chunk.decays_to_end[column_of(half, index)]; });
        const Operand decayed = operand_of(corrections[0], corrections[1]);
        const float decay = chunk.decays[chunk_tokens - 1];
#pragma unroll
        for (int step = 0; step < key_steps; ++step) {
            for_each_sum([&](int half, int index) { cells_[step][half][index] *= decay; });
            uint32_t words[4] = {};
            load_transposed_matrices(words, operand_row(chunk.keys, step));
            multiply_tiles(cells_[step][0], decayed.words, {words[0], words[1]});
            multiply_tiles(cells_[step][1], decayed.words, {words[2], words[3]});
        }
    }

    const DeltaRule& rule_;
    const Run& run_;
    int first_column_;
    Square cells_[key_steps] = {};
    float scales_[2] = {1, 1};  ///< by which the cells of the lane's two rows are multiplied
};

/// blockIdx.x picks the columns, and blockIdx.y the value head.
__global__ void __launch_bounds__(chunk_warps* warp_lanes, 2) delta_chunks_kernel(DeltaRule rule, Run run) {
    if constexpr (has_tensor_cores) {
        Chunk* chunks = shared_memory<Chunk>();
        StateRows state(rule, run);
#pragma unroll 1
        for (int first = 0; first < run.count; first += chunk_warps * chunk_tokens) {
            Square values[chunk_warps];
            state.load_values(first, values);
            ChunkMaker(rule, run, first + threadIdx.y * chunk_tokens, chunks[threadIdx.y]).make();
            state.rescale(values);
#pragma unroll
            for (int chunk = 0; chunk < chunk_warps; ++chunk) {
                if (first + chunk * chunk_tokens < run.count) {
                    state.advance(chunks[chunk], first + chunk * chunk_tokens, values[chunk]);
                }
            }
            __syncthreads();
        }
        state.store();
    }
}

}  // namespace

void delta_chunks(const Stream& stream, const DeltaRule& rule, const Run& run) {
    const Grid grid = {dim3(divide_up(rule.head_width, 16 * chunk_warps), rule.value_heads),
                       dim3(warp_lanes, chunk_warps), chunk_warps * sizeof(Chunk)};
    launch(stream, "delta_chunks_kernel", delta_chunks_kernel, grid, rule, run);
}

}  // namespace moe::gpu
