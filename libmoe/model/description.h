// A model as plain data: sizes, and where in the file each weight lies. Making one reads no weights.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/operations.h"
#include "libmoe/gguf/gguf.h"

namespace moe {

/// A small tensor that is widened to floats. Null where an optional one is absent.
using VectorSource = const TensorInfo*;

/// `count` places among many: from `first` on, the first `group` of every `period`.
struct Stripes {
    int first = 0;
    int count = 0;
    int group = count;
    int period = group;

    int at(int index) const { return first + index / group * period + index % group; }
    /// If each place stands for `width` smaller ones.
    Stripes times(int width) const { return {first * width, count * width, group * width, period * width}; }
};

/// Some rows of a tensor: from `first_row` on, the first `group_rows` of every `period_rows`.
struct MatrixSource {
    const TensorInfo* tensor = nullptr;
    WeightType type = WeightType::f32;  ///< in memory, where FP8 becomes Q8_0
    int rows = 0;
    int columns = 0;
    int64_t first_row = 0;
    int group_rows = 1;
    int period_rows = 1;
    VectorSource scales = nullptr;  ///< of FP8 weights: one for the tensor, or one for each expert
    /// Of a shard that has only some columns: those of the tensor, and which of them it has.
    int tensor_columns = 0;
    Stripes own_columns = {};

    explicit operator bool() const { return tensor != nullptr; }

    int64_t file_row(int row) const { return first_row + int64_t{row} / group_rows * period_rows + row % group_rows; }

    /// Cuts these rows, which have no gaps, into `periods` equal parts, and takes `count` from `first` on in each.
    MatrixSource part_of_each(int periods, int first, int count) const {
        return {tensor, type, periods * count, columns, first_row + first, count, rows / periods, scales};
    }

    /// Rows that lie within one group.
    MatrixSource stretch(int first, int count) const {
        return {tensor, type, count, columns, file_row(first), 1, 1, scales};
    }
};

struct RopeDescription {
    int pairs = 0;
    bool adjacent = false;
    std::vector<float> frequencies;  ///< for each pair, before the divisors
    VectorSource divisors = nullptr;
    float amplitude = 1;
};

struct AttentionDescription {
    int heads = 0;
    int cache_heads = 0;
    int head_width = 0;
    float scale = 1;
    RopeDescription rope;
    MatrixSource query, key, value, output;
    MatrixSource gate;  ///< optional: a logistic gate on what the heads give
    /// The first three may be one tensor, which holds them in this order.
    VectorSource query_bias = nullptr, key_bias = nullptr, value_bias = nullptr, output_bias = nullptr;
    VectorSource query_norm = nullptr, key_norm = nullptr;  ///< as wide as one head, or as all of them
    VectorSource sinks = nullptr;
    int window = 0;

    // Of a shard, whose vectors are still those of the whole layer.
    int first_cache_head = 0;
    int other_cache_heads = 0;
};

struct DeltaDescription {
    int key_heads = 0;
    int value_heads = 0;
    int head_width = 0;
    int taps = 0;
    bool grouped = false;
    std::vector<MatrixSource> mixed;  ///< their outputs, side by side, are the queries, keys and values
    MatrixSource gate, alpha, beta, output;
    VectorSource convolution = nullptr, decay_rate = nullptr, decay_bias = nullptr, norm = nullptr;

    // Of a shard, whose vectors are still those of the whole layer.
    int first_key_head = 0;
    int other_key_heads = 0;

    int channels() const { return (2 * key_heads + value_heads) * head_width; }

    /// Its value heads among those of the whole layer.
    Stripes own_value_heads() const {
        return grouped ? Stripes{first_key_head, key_heads}.times(value_heads / key_heads)
                       : Stripes{first_key_head, value_heads, key_heads, key_heads + other_key_heads};
    }
    /// Likewise the channels of its queries, keys and values.
    std::array<Stripes, 3> own_channels() const {
        const int all = key_heads + other_key_heads;
        Stripes values = own_value_heads();
        values.first += 2 * all;
        return {Stripes{first_key_head, key_heads}.times(head_width),
                Stripes{all + first_key_head, key_heads}.times(head_width), values.times(head_width)};
    }
};

/// A dense feed-forward block, or a shared expert.
struct DenseDescription {
    MatrixSource gate, up, down;
    MatrixSource output_gate;  ///< optional: one row, a logistic gate on the whole result
};

struct RoutedDescription {
    int experts = 0;
    int experts_used = 0;
    MatrixSource router;
    VectorSource router_bias = nullptr;  ///< added to the logits
    Routing routing;                     ///< without its preferences
    VectorSource selection_bias = nullptr;
    MatrixSource gate, up, down;                 ///< of all the experts, one after another
    MatrixSource gate_bias, up_bias, down_bias;  ///< optional, all or none: likewise, and of one column
    Activation activation = Activation::silu;

    ExpertLayout layout() const {
        return {gate.columns, down.columns, gate.type, up.type, down.type, activation, static_cast<bool>(gate_bias)};
    }
};

/// x += mixer(norm(x)), then x += dense(norm(x)) + routed(norm(x)).
struct LayerDescription {
    VectorSource mixer_norm = nullptr;
    std::variant<AttentionDescription, DeltaDescription> mixer;
    VectorSource feed_forward_norm = nullptr;
    std::optional<DenseDescription> dense;
    std::optional<RoutedDescription> routed;
};

struct Description {
    std::string architecture;
    int hidden = 0;
    int vocabulary = 0;
    int trained_context = 0;
    float epsilon = 0;
    float embedding_scale = 1;
    float branch_scale = 1;
    float logit_scale = 1;
    MatrixSource embedding;
    std::vector<LayerDescription> layers;
    VectorSource output_norm = nullptr;
    MatrixSource output;
};

/// Checks every key, shape and type that the model needs, and throws bad input for the first that is wrong.
/// The description points into the file, which must outlive it.
Description describe(const GgufFile& file);

}  // namespace moe
