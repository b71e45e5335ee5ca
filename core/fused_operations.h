// The arguments of the backend's fused operations, each of which is a whole part of a layer.
#pragma once

#include "core/operations.h"

namespace moe {

/// The normalised rows that a block projects.
struct BlockInput {
    ConstRows rows;
    /// Whether the backend has kept a rounded form of those rows. That lasts until its next `add_and_normalise`.
    bool is_rounded = false;
};

/// What a block adds to the residual: scale * (dense * sigmoid(dense_gates) + routed). Parts with no data are left out.
/// On a GPU, they may lie in pinned memory or in a peer's.
struct Branches {
    Rows dense = {};
    ConstRows dense_gates = {};  ///< of width 1
    ExpertSums routed = {};
    float scale = 1;

    bool is_empty() const {
        return dense.data == nullptr && routed.by_caller.data == nullptr && routed.by_cpu.data == nullptr;
    }
};

/// Norms that a block's branches pass on their way into the residual. Null ones are left out, but for that of the sum:
///
///   residual = residual_scale * (residual + sum(dense(the dense branch) + routed(the routed one)))
struct BranchNorms {
    static constexpr int max_width = 6000;  ///< so that two rows fit into a GPU's shared memory

    const float *dense = nullptr, *routed = nullptr, *sum = nullptr;
    const float* residual_scale = nullptr;  ///< one value
    float epsilon = 0;
};

/// A cache of one sequence with room for a window and a batch. The runs of a prompt are too long for a ring, so each is
/// copied here and back.
struct UnrolledRing {
    KvCache cache;
    const TokenSlot* slots = nullptr;  ///< for each of its positions
};

/// All that follows the projections of an attention layer. Null biases and norms with null weights are left out.
struct AttentionBlock {
    Rows queries_and_keys;  ///< the rows of `attention.queries` and `attention.keys`, which lie side by side
    Rows values;            ///< those of `attention.values`
    const float *query_bias = nullptr, *key_bias = nullptr, *value_bias = nullptr;
    Norm query_norm, key_norm;
    Rotation rotation;
    Attention attention;
    ConstRows gates;  ///< optional, for each value or each head: the heads are multiplied by their sigmoid
    Projection output;
    Norm value_norm = {};
    UnrolledRing unrolled = {};  ///< if the cache is a ring

    MOE_HOST_DEVICE Rows queries() const { return queries_and_keys.columns(0, attention.queries.width); }
    MOE_HOST_DEVICE Rows keys() const { return queries_and_keys.columns(attention.queries.width, values.width); }
};

/// All that follows the projections of a DeltaNet layer. `rule.mixed` is the convolution's output, and `rule.output`
/// may overlap the convolution's input.
struct DeltaBlock {
    Convolution convolution;
    DeltaRule rule;
    Norm norm;        ///< of each head
    ConstRows gates;  ///< which then open the heads
    Projection output;
    Activation activation = Activation::silu;  ///< or sigmoid
};

/// Pinned memory in which the host expects a block's input and routes, with no gaps between rows. Null if it does not.
struct Mailbox {
    float* input = nullptr;
    Route* routes = nullptr;
    Route* guesses = nullptr;                 ///< at the next layer's routes; null if the host never wants any
    const uint32_t* wants_guesses = nullptr;  ///< which the host changes only between batches
};

/// The next layer's router, which is as large as this one's. Tried on this layer's residual, it names most of the
/// experts that it will choose. Only a fused kernel does that, since more launches would cost more than guesses gain.
struct Guess {
    const std::byte* weights = nullptr;  ///< of F32; null if there is to be no guess
    const float* bias = nullptr;
    const float* selection_bias = nullptr;
    const float *own_norm = nullptr,
                *next_norm = nullptr;  ///< optional: the weights that this input has, and that it should have
};

struct Router {
    Projection logits;
    const float* bias = nullptr;
    Routing routing;
    RowsOf<Route> routes;
    Projection dense_gate = {};  ///< optional: the one row that gates a shared expert
    Mailbox mailbox = {};
    Guess guess = {};
    ConstRows expert_input = {};  ///< for the mailbox, if the experts do not read what the router does

    MOE_HOST_DEVICE bool guesses() const { return guess.weights != nullptr && mailbox.guesses != nullptr; }
};

/// A dense feed-forward block or shared expert, and beside it the routed experts that are in the backend's memory.
struct FeedForward {
    Projection gate = {}, up = {}, down = {};  ///< with no rows if there is no dense part
    ResidentExperts experts = {};              ///< with a null table if there are none
    RowsOf<const Route> routes = {};
    Rows routed_output = {};
    Activation activation = Activation::silu;  ///< of the dense part
};

}  // namespace moe
