// The arguments of the backend's operations. Pointers lead into the backend's memory unless marked "host".
#pragma once

#include <cstdint>
#include <span>

#include "core/expert_layout.h"
#include "core/kv_cache.h"
#include "core/views.h"

namespace moe {

/// Where one token of a batch belongs.
struct TokenSlot {
    int32_t sequence;
    int32_t position;
    /// Tentative tokens end their run, and are left out of the state that a convolution or the delta rule stores.
    int32_t is_tentative = 0;
};

/// Neighbouring rows of a batch that continue one sequence. A sequence has at most one run in a batch.
struct Run {
    int sequence;
    int first_row;
    int first_position;
    int count;
    int tentative = 0;  ///< of those; there are none in a batch of more than `max_decode_tokens`

    MOE_HOST_DEVICE int firm() const { return count - tentative; }
};

/// The same tokens told twice: row by row for kernels, and run by run for the host.
struct BatchView {
    const TokenSlot* slots = nullptr;
    std::span<const Run> runs;  ///< host
};

struct Projection {
    Matrix weights;
    Rows output;  ///< tokens x weights.rows
};

struct Norm {
    const float* weights = nullptr;
    int width = 0;
    float epsilon = 0;
    // Only `Backend::normalise` takes these two.
    int head_stride = 0;          ///< between the weights of a row's heads; with 0 they all have the same
    const float* bias = nullptr;  ///< makes it a LayerNorm, which takes off the mean first
};

/// Rotary position embedding of the first `2 * pairs` values of every head.
struct Rotation {
    int head_width = 0;
    int pairs = 0;
    bool adjacent = false;               ///< pair i is (2i, 2i + 1) rather than (i, i + pairs)
    const float* frequencies = nullptr;  ///< radians a position, for each pair
    float amplitude = 1;                 ///< multiplies cosine and sine
    int delay = 0;                       ///< Only for `Backend::rotate`: it turns to so many positions earlier.
};

/// Causal attention. Query head h reads cache head h / (query heads / cache heads).
struct Attention {
    ConstRows queries;  ///< tokens x (query heads * head_width)
    ConstRows keys;     ///< tokens x (cache.heads * head_width)
    ConstRows values;   ///< likewise
    KvCache cache;
    float scale = 1;  ///< of the scores, before the softmax
    Rows output;      ///< shaped as the queries
    int window = 0;   ///< how many positions a token sees, its own among them; 0 for all
    /// Optional: for each query head, one more score, which takes its share of the softmax and has no value.
    const float* sinks = nullptr;

    MOE_HOST_DEVICE int first_visible(int position) const {
        return window == 0 || position < window ? 0 : position + 1 - window;
    }
    /// Where the panel of the cache that holds that position starts.
    MOE_HOST_DEVICE int first_read(int position) const { return first_visible(position) / tile_rows * tile_rows; }
};

constexpr int max_convolution_taps = 10;

/// A causal convolution of each channel with its own past, followed by SiLU.
struct Convolution {
    ConstRows input;                 ///< tokens x channels
    const float* weights = nullptr;  ///< [taps][channels]; the last tap meets the present token
    int taps = 0;
    float* history = nullptr;  ///< [sequence][taps - 1][channels]: the latest inputs, oldest first
    Rows output;               ///< tokens x channels, apart from the input

    Convolution of(ConstRows inputs, Rows outputs) const { return {inputs, weights, taps, history, outputs}; }
};

constexpr int max_delta_width = 128;

/// The gated delta rule. For each token and value head, with q and k from its key head:
///
///   k /= max(|k|, epsilon)      q /= max(|q|, epsilon) * sqrt(head_width)
///   S *= exp(decay_rate * softplus(alpha + decay_bias))
///   S += k * (sigmoid(beta) * (v - S'k))'      output = S'q
///
/// In Kimi's form (KDA), alpha and its bias have a value for each key index, and that row of S is multiplied by
/// exp(decay_floor * sigmoid(-decay_rate * (alpha + decay_bias))).
struct DeltaRule {
    ConstRows mixed;  ///< tokens x (all q heads, all k heads, all v heads)
    ConstRows alpha;  ///< tokens x value_heads
    ConstRows beta;   ///< tokens x value_heads
    const float* decay_rate = nullptr;
    const float* decay_bias = nullptr;
    int key_heads = 0;
    int value_heads = 0;
    int head_width = 0;    ///< a multiple of 16, at most max_delta_width
    bool grouped = false;  ///< which key head serves a value head: see key_head
    float epsilon = 0;
    float* state = nullptr;  ///< [sequence][value head][key index][value index]
    Rows output;             ///< tokens x (value_heads * head_width)
    float decay_floor = 0;   ///< negative in Kimi's form

    MOE_HOST_DEVICE bool decays_by_channel() const { return decay_floor < 0; }
    MOE_HOST_DEVICE int key_head(int value_head) const {
        return grouped ? value_head / (value_heads / key_heads) : value_head % key_heads;
    }
    /// One of those that a key head serves.
    MOE_HOST_DEVICE int value_head(int key_head, int number) const {
        return grouped ? key_head * (value_heads / key_heads) + number : number * key_heads + key_head;
    }
};

constexpr int max_experts = 1024;
constexpr int max_experts_used = 32;
constexpr int max_expert_groups = 32;

/// One of the experts that a token visits.
struct Route {
    int32_t expert;
    float weight;
};

/// How a token's logits turn into routes. The experts with the highest ranks are picked.
struct Routing {
    enum class Kind {
        softmax,        ///< the rank is the logit, and the weight its exponential
        sigmoid,        ///< the weight is the logit's sigmoid, and the rank that plus the expert's selection bias
        sqrt_softplus,  ///< likewise, with the square root of its softplus
    };

    /// Keeps weights that have all but vanished from being blown up.
    static constexpr float least_total = 0x1p-14F;

    Kind kind = Kind::softmax;
    bool normalised = true;  ///< the picked weights are divided by their sum, as those of a softmax must be
    float scale = 1;         ///< multiplies them last
    const float* selection_bias = nullptr;
    const float* expert_scales = nullptr;  ///< optional: one more factor for each expert's weight
    /// The experts form equal groups. A group is worth its two highest ranks, and only the best groups have a part.
    int groups = 1;
    int groups_used = 1;
    RowsOf<const int32_t> given = {};  ///< optional: each token's experts, which are then only weighed

    /// The weight of a logit, for all kinds but softmax.
    MOE_HOST_DEVICE float score(float logit) const {
        constexpr float linear_from = 20;
        return kind == Kind::sigmoid ? logistic(logit) : sqrtf(logit > linear_from ? logit : log1pf(expf(logit)));
    }

    /// `ranks` has those of all the experts, none of which is NaN.
    MOE_HOST_DEVICE float worth_of_group(const float* ranks, int experts, int group) const {
        float best = -INFINITY;
        float second = -INFINITY;
        for (int expert = group * (experts / groups); expert < (group + 1) * (experts / groups); ++expert) {
            second = fmaxf(second, fminf(best, ranks[expert]));
            best = fmaxf(best, ranks[expert]);
        }
        return fmaxf(best + second, -INFINITY);  // Opposite infinities would give NaN.
    }

    MOE_HOST_DEVICE bool uses_group(const float* worths, int group) const {
        int better = 0;
        for (int rival = 0; rival < groups; ++rival) {
            better += worths[rival] > worths[group] || (worths[rival] == worths[group] && rival < group) ? 1 : 0;
        }
        return better < groups_used;
    }
};

/// The weighted sums of each token's routed experts, in two parts. A part that has no data is zero.
struct ExpertSums {
    ConstRows by_caller;  ///< in the memory of the backend that runs the layer
    ConstRows by_cpu;     ///< in memory that this backend can read
};

/// A layer's routed experts in a backend's own memory.
struct ResidentExperts {
    ExpertLayout layout;
    const std::byte* const* table = nullptr;       ///< where each expert's slices start; null for one that is elsewhere
    std::span<const std::byte* const> host_table;  ///< host: the same addresses
};

}  // namespace moe
