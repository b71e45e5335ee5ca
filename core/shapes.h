// The shapes and types of the operations that a model gives a GPU, so that they can be tried before it is loaded.
#pragma once

#include <compare>
#include <map>
#include <set>
#include <vector>

#include "core/operations.h"

namespace moe {

// NOLINTBEGIN(modernize-use-nullptr): clang-tidy 14 takes the 0 within a defaulted <=> for a pointer

/// A matrix that takes the hidden rows, or gives them.
struct MatrixShape {
    WeightType type = WeightType::f32;
    int width = 0;  ///< of its other side

    auto operator<=>(const MatrixShape&) const = default;
};

struct AttentionShape {
    int query_heads = 0;
    int cache_heads = 0;
    int head_width = 0;
    WeightType output = WeightType::f32;
    CacheType keys = CacheType::f16;
    CacheType values = CacheType::f16;
    int rotated_pairs = 0;
    bool adjacent = false;
    bool normalised = false;
    bool norm_spans_heads = false;
    bool gated = false;
    bool biased = false;
    bool has_sinks = false;
    int window = 0;
    bool gated_by_head = false;
    bool normalises_values = false;

    auto operator<=>(const AttentionShape&) const = default;
};

struct RowAttentionShape {
    int query_heads = 0;
    int cache_heads = 1;
    int key_width = 0;
    int value_width = 0;
    bool values_are_keys = true;
    CacheType keys = CacheType::f16;
    CacheType values = CacheType::f16;
    int window = 0;
    int index_heads = 0;  ///< none without an indexer
    int index_width = 0;

    auto operator<=>(const RowAttentionShape&) const = default;
};

struct DeltaShape {
    int key_heads = 0;
    int value_heads = 0;
    int head_width = 0;
    int taps = 0;
    bool grouped = false;
    WeightType output = WeightType::f32;

    auto operator<=>(const DeltaShape&) const = default;
};

/// Of a router with F32 weights.
struct RouterShape {
    int experts = 0;
    int experts_used = 0;
    Routing::Kind kind = Routing::Kind::softmax;
    bool biased = false;
    bool has_dense_gate = false;
    int groups = 1;
    int groups_used = 1;

    auto operator<=>(const RouterShape&) const = default;
};

/// A part that is absent has a width of zero.
struct FeedForwardShape {
    ExpertLayout routed;
    int experts_used = 0;
    ExpertLayout dense;

    auto operator<=>(const FeedForwardShape&) const = default;
};

// NOLINTEND(modernize-use-nullptr)

/// Each map counts the layers that have a shape.
struct ModelShapes {
    int hidden = 0;
    int layers = 0;
    int context = 0;
    std::map<std::vector<MatrixShape>, int> products = {};  ///< the matrices that share an input
    std::map<AttentionShape, int> attention = {};
    std::map<DeltaShape, int> delta = {};
    std::map<RouterShape, int> routers = {};
    std::map<FeedForwardShape, int> feed_forward = {};
    std::set<WeightType> matrix_types = {};  ///< of all dense matrices
    std::set<WeightType> expert_types = {};
    std::map<RowAttentionShape, int> row_attention = {};
    std::set<WeightType> head_types = {};  ///< of the matrices that go head by head
    bool has_streams = false;
    bool has_branch_norms = false;  ///< or capped logits
    bool decays_by_channel = false;

    void add_expert_types(const ExpertLayout& layout) {
        expert_types.insert({layout.gate_type, layout.up_type, layout.down_type});
    }
};

}  // namespace moe
