// The gated delta rule for one head: in blocks for prompts, and otherwise token by token, so that a draft gives the
// very bits that single steps do.
#include <cmath>
#include <utility>

#include "core/backend.h"
#include "cpu/kernels/strips.h"

namespace moe::cpu::MOE_ISA {
namespace {

/// The block form spends most of its time on two products with the state, whose cost for each token does not depend
/// on the block's length. The rest grows with it, so blocks are just long enough to fill a strip.
constexpr int block_tokens = strip_columns;

/// Rows a power of two apart would share a few cache sets.
constexpr int padded_stride = max_delta_width + strip_columns;

float flush(float factor) {
    return factor < 1e-15F ? 0 : factor;
}

/// What one head reads and writes.
class Head {
public:
    Head(const DeltaRule& rule, const Run& run, int head) : rule_(rule), run_(run), head_(head) {}

    int width() const { return rule_.head_width; }
    int tokens() const { return run_.count; }

    Rows state() const {
        const size_t index = static_cast<size_t>(run_.sequence) * rule_.value_heads + head_;
        return dense_rows(rule_.state + index * width() * width(), width(), width());
    }

    void read_query(int token, float* query) const {
        scale_to(1 / std::sqrt(static_cast<float>(width())), mixed(token, rule_.key_head(head_)), query);
    }
    void read_key(int token, float* key) const {
        scale_to(1, mixed(token, rule_.key_heads + rule_.key_head(head_)), key);
    }
    const float* value(int token) const { return mixed(token, 2 * rule_.key_heads + head_); }
    float* output(int token) const { return rule_.output[run_.first_row + token] + head_ * width(); }

    float beta(int token) const { return 1 / (1 + std::exp(-rule_.beta[run_.first_row + token][head_])); }

    float decay(int token) const {
        const float step = rule_.alpha[run_.first_row + token][head_] + rule_.decay_bias[head_];
        const float softplus = step > 20 ? step : std::log1p(std::exp(step));
        return flush(std::exp(rule_.decay_rate[head_] * softplus));
    }

    /// For each row of the state.
    void read_decays(int token, float* decays) const {
        if (!rule_.decays_by_channel()) {
            std::fill_n(decays, width(), decay(token));
            return;
        }
        const float* alphas = rule_.alpha[run_.first_row + token] + head_ * width();
        for (int index = 0; index < width(); index += lanes) {
            const Floats step = load(alphas + index) + load(rule_.decay_bias + head_ * width() + index);
            store(decays + index, xsimd::exp(sigmoid(step * -rule_.decay_rate[head_]) * rule_.decay_floor));
        }
    }

    /// Tokens lie many pages apart, so the hardware does not see them coming.
    void prefetch_token(int token) const {
        const int key_head = rule_.key_head(head_);
        for (int index = 0; index < width(); index += strip_columns) {
            prefetch<Cache::l2>(mixed(token, key_head) + index);
            prefetch<Cache::l2>(mixed(token, rule_.key_heads + key_head) + index);
            prefetch<Cache::l2>(value(token) + index);
            prefetch<Cache::l2>(output(token) + index);
        }
    }

private:
    const float* mixed(int token, int head) const { return rule_.mixed[run_.first_row + token] + head * width(); }

    void scale_to(float length, const float* source, float* target) const {
        const float factor = length / std::max(std::sqrt(dot(source, source, width())), rule_.epsilon);
        for (int index = 0; index < width(); index += lanes) {
            store(target + index, load(source + index) * factor);
        }
    }

    const DeltaRule& rule_;
    const Run& run_;
    int head_;
};

/// Two passes over the state, both in memory order. The first one also prefetches for itself.
void step(const Head& head, int token, Rows state) {
    constexpr int rows_at_once = 4;
    constexpr int prefetch_values = 1024;
    const int width = head.width();
    alignas(64) float decays[max_delta_width];
    alignas(64) float query[max_delta_width];
    alignas(64) float key[max_delta_width];
    alignas(64) float from_key[max_delta_width] = {};
    alignas(64) float from_query[max_delta_width] = {};
    head.read_query(token, query);
    head.read_key(token, key);
    head.read_decays(token, decays);
    for (int first = 0; first < width; first += rows_at_once) {
        for (int column = 0; column < width; column += lanes) {
            Floats key_sum = load(from_key + column);
            Floats query_sum = load(from_query + column);
            MOE_UNROLL
            for (int row = first; row < first + rows_at_once; ++row) {
                prefetch(state[row] + column + prefetch_values);
                const Floats decayed = load(state[row] + column) * decays[row];
                key_sum = xsimd::fma(decayed, Floats(key[row]), key_sum);
                query_sum = xsimd::fma(decayed, Floats(query[row]), query_sum);
            }
            store(from_key + column, key_sum);
            store(from_query + column, query_sum);
        }
    }

    const float beta = head.beta(token);
    const float overlap = dot(query, key, width);
    float* delta = from_key;
    for (int column = 0; column < width; column += lanes) {
        const Floats change = (load(head.value(token) + column) - load(from_key + column)) * beta;
        store(delta + column, change);
        store(head.output(token) + column, load(from_query + column) + change * overlap);
    }
    for (int row = 0; row < width; ++row) {
        const Floats weight(key[row]);
        const Floats decay(decays[row]);
        for (int column = 0; column < width; column += lanes) {
            store(state[row] + column, xsimd::fma(load(delta + column), weight, load(state[row] + column) * decay));
        }
    }
}

/// With S the state before a block, d[t] the decay from there to token t, and d[t][s] that from token s to t:
///
///   delta[t]  = beta[t] (v[t] - d[t] S'k[t] - sum over s < t of d[t][s] (k[t] . k[s]) delta[s])
///   output[t] = d[t] S'q[t] + sum over s <= t of d[t][s] (q[t] . k[s]) delta[s]
///   S after   = d[last] S + sum over s of d[last][s] k[s] delta[s]'
class BlockForm {
public:
    void run(const Head& head) {
        width_ = head.width();
        copy_rows(head.state(), rows(state_, width_));
        for (int first = 0; first < head.tokens(); first += block_tokens) {
            count_ = std::min(block_tokens, head.tokens() - first);
            read_block(head, first);
            multiply_strips(rows(probes_, 2 * count_), strips_of(rows(state_, width_)), nullptr,
                            rows(recalled_, 2 * count_));
            multiply_strips(rows(probes_, 2 * count_), strips_of(dense_rows(key_columns_[0], width_, block_tokens)),
                            nullptr, dense_rows(overlaps_[0], 2 * count_, block_tokens));
            solve_deltas(head, first);
            write_outputs(head, first);
            advance_state();
        }
        copy_rows(rows(state_, width_), head.state());
    }

private:
    Rows rows(float (*array)[padded_stride], int count) const { return {array[0], count, width_, padded_stride}; }

    static void copy_rows(ConstRows source, Rows target) {
        for (int row = 0; row < source.count; ++row) {
            std::copy_n(source[row], source.width, target[row]);
        }
    }

    void read_block(const Head& head, int first) {
        if (count_ < block_tokens) {
            std::memset(key_columns_, 0, sizeof key_columns_);
        }
        for (int token = 0; token < count_; ++token) {
            head.read_key(first + token, probes_[token]);
            head.read_query(first + token, probes_[count_ + token]);
            for (int index = 0; index < width_; ++index) {
                key_columns_[index][token] = probes_[token][index];
            }
            // Products, not differences of logarithms, which would lose a mild decay that follows a steep one.
            const float decay = head.decay(first + token);
            from_start_[token] = token == 0 ? decay : flush(from_start_[token - 1] * decay);
            for (int earlier = 0; earlier < block_tokens; ++earlier) {
                between_[token][earlier] = earlier < token ? flush(between_[token - 1][earlier] * decay) : 0;
            }
            between_[token][token] = 1;
        }
    }

    /// Leaves the deltas in the first rows of `recalled_`.
    void solve_deltas(const Head& head, int first) {
        for (int token = 0; token < count_; ++token) {
            if (first + block_tokens + token < head.tokens()) {
                head.prefetch_token(first + block_tokens + token);
            }
            const float beta = head.beta(first + token);
            const float* value = head.value(first + token);
            float weights[block_tokens];
            for (int earlier = 0; earlier < block_tokens; ++earlier) {
                weights[earlier] = -between_[token][earlier] * overlaps_[token][earlier];
            }
            for (int column = 0; column < width_; column += lanes) {
                Floats sum = load(value + column) - load(recalled_[token] + column) * from_start_[token];
                for (int earlier = 0; earlier < token; ++earlier) {
                    sum = xsimd::fma(load(recalled_[earlier] + column), Floats(weights[earlier]), sum);
                }
                store(recalled_[token] + column, sum * beta);
            }
        }
    }

    void write_outputs(const Head& head, int first) {
        for (int token = 0; token < count_; ++token) {
            for (int earlier = 0; earlier < block_tokens; ++earlier) {
                overlaps_[count_ + token][earlier] *= between_[token][earlier];
            }
        }
        multiply_strips(dense_rows(overlaps_[count_], count_, block_tokens), strips_of(rows(recalled_, count_)),
                        from_start_, rows(recalled_ + count_, count_));
        for (int token = 0; token < count_; ++token) {
            std::copy_n(recalled_[count_ + token], width_, head.output(first + token));
        }
    }

    void advance_state() {
        for (int token = 0; token < count_; ++token) {
            for (int column = 0; column < width_; column += lanes) {
                store(recalled_[token] + column, load(recalled_[token] + column) * between_[count_ - 1][token]);
            }
        }
        float keep[max_delta_width];
        std::fill_n(keep, width_, from_start_[count_ - 1]);
        multiply_strips(dense_rows(key_columns_[0], width_, block_tokens), strips_of(rows(recalled_, count_)), keep,
                        rows(state_, width_));
    }

    float state_[max_delta_width][padded_stride];
    float probes_[2 * block_tokens][padded_stride];    ///< the keys, then the queries
    float recalled_[2 * block_tokens][padded_stride];  ///< probes times state
    float overlaps_[2 * block_tokens][block_tokens];   ///< probes times keys
    float key_columns_[max_delta_width][block_tokens];
    float between_[block_tokens][block_tokens];
    float from_start_[block_tokens];
    int width_;
    int count_;
};
static_assert(sizeof(BlockForm) <= sizeof(KernelScratch));

}  // namespace

void delta_rule(const DeltaRule& rule, const Run& run, int value_head, KernelScratch& scratch) {
    const Head head(rule, run, value_head);
    if (run.count > max_decode_tokens && !rule.decays_by_channel()) {
        reinterpret_cast<BlockForm&>(scratch).run(head);
        return;
    }
    Rows state = head.state();
    for (int token = 0; token < run.count; ++token) {
        if (token == run.firm()) {  // The rest change only a copy.
            auto* copy = reinterpret_cast<float*>(scratch.bytes);
            std::copy_n(std::exchange(state.data, copy), state.count * state.width, copy);
        }
        step(head, token, state);
    }
}

}  // namespace moe::cpu::MOE_ISA
