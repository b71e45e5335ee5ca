// The blocks that carry information between tokens, as plain data.
#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "core/operations.h"
#include "libmoe/model/weight_sources.h"

namespace moe {

struct RopeDescription {
    int pairs = 0;
    bool adjacent = false;
    std::vector<float> frequencies = {};  ///< for each pair, before the divisors
    VectorSource divisors = nullptr;
    float amplitude = 1;
    int first_column = 0;  ///< of a head
};

/// Makes one row of a cache from each group of tokens, as `Pooling` describes it. The steps come in this order.
struct CompressorDescription {
    int group = 1;
    bool overlaps = false;
    MatrixSource values = {};
    VectorSource token_norm = nullptr, token_norm_bias = nullptr;  ///< optional: a LayerNorm
    MatrixSource gates = {};                                       ///< optional, with their biases
    VectorSource biases = nullptr;
    VectorSource norm = nullptr;  ///< optional
    RopeDescription rope = {};    ///< to the group's first position

    int width() const { return overlaps ? values.rows / 2 : values.rows; }
};

/// Picks the rows that a token attends to.
struct IndexerDescription {
    int picks = 0;
    int block_rows = 1;                 ///< of the attention's cache, which one pick stands for
    CompressorDescription keys = {};    ///< with no values in a layer that takes an earlier layer's picks
    MatrixSource queries = {};          ///< They turn as the keys do.
    VectorSource query_norm = nullptr;  ///< optional
    MatrixSource head_weights = {};     ///< optional
    std::optional<int> carried = {};    ///< where the picks lie among the carried columns, if layers share them
};

struct AttentionDescription {
    int heads = 0;
    int cache_heads = 0;
    int head_width = 0;
    float scale = 1;
    RopeDescription rope;
    MatrixSource query, key, value, output;
    MatrixSource gate;  ///< optional: a logistic gate on each head, or on each of their values
    /// The first three may be one tensor, which holds them in this order.
    VectorSource query_bias = nullptr, key_bias = nullptr, value_bias = nullptr, output_bias = nullptr;
    VectorSource query_norm = nullptr, key_norm = nullptr;  ///< as wide as one head, or as all of them
    VectorSource sinks = nullptr;
    int window = 0;
    bool normalises_values = false;  ///< with no weights
    std::optional<IndexerDescription> indexer;

    // Of a shard, whose vectors are still those of the whole layer.
    int first_cache_head = 0;
    int other_cache_heads = 0;

    /// Such attention has norms for each head, and no biases, sinks or window.
    bool attends_to_rows() const { return indexer || head_width > max_head_width; }
};

struct DeltaDescription {
    int key_heads = 0;
    int value_heads = 0;
    int head_width = 0;
    int taps = 0;
    bool grouped = false;
    std::vector<MatrixSource> mixed;  ///< their outputs, side by side, are the queries, keys and values
    MatrixSource gate, alpha, beta, output;
    std::vector<VectorSource> convolution;  ///< of the channels, one after another
    VectorSource decay_rate = nullptr, decay_bias = nullptr, norm = nullptr;
    Activation activation = Activation::silu;  ///< of the gate

    // Of Kimi's form, in which the gate and alpha are each two products.
    float decay_floor = 0;
    MatrixSource gate_up, alpha_up;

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

/// Multi-head latent attention (MLA). The cache has one latent for each token, followed by a key that turns. A head's
/// query is taken into the latent's space, and what it gathers there is taken back.
struct LatentDescription {
    int heads = 0;
    float scale = 1;
    RopeDescription rope;
    MatrixSource query_down;  ///< optional, with its norm
    VectorSource query_norm = nullptr;
    MatrixSource plain_queries, turned_queries;
    MatrixSource latent;
    VectorSource latent_norm = nullptr;
    MatrixSource keys, values;  ///< head by head: into the latent's space, and out of it
    MatrixSource output;
    std::optional<IndexerDescription> indexer;
};

/// DeepSeek V4's attention: to a window of tokens, and to compressed rows of all before. A row is both key and value.
struct CompressedDescription {
    int heads = 0;
    int window = 0;
    RopeDescription rope;
    MatrixSource query_down, queries, row;
    VectorSource query_norm = nullptr, row_norm = nullptr, sinks = nullptr;
    MatrixSource output_groups;  ///< Each group of heads meets its own rows.
    MatrixSource output;
    std::optional<CompressorDescription> compressor;
    std::optional<IndexerDescription> indexer;
};

using MixerDescription = std::variant<AttentionDescription, DeltaDescription, LatentDescription, CompressedDescription>;

}  // namespace moe
