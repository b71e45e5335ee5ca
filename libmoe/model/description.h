// A model as plain data: sizes, and where in the file each weight lies. Making one reads no weights.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "libmoe/model/mixer_descriptions.h"

namespace moe {

/// A dense feed-forward block, or a shared expert.
struct DenseDescription {
    MatrixSource gate, up, down;
    MatrixSource output_gate;  ///< optional: one row, a logistic gate on the whole result
    Activation activation = Activation::silu;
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
    VectorSource expert_scales = nullptr;
    /// Optional, both or neither: the router and the experts each read the residual through a norm of their own.
    VectorSource router_norm = nullptr, expert_norm = nullptr;
    float router_norm_scale = 1;
    /// Optional: integers that name each token's experts, and where those lie among the carried columns.
    const TensorInfo* given = nullptr;
    int carried = 0;

    ExpertLayout layout() const {
        return {gate.columns, down.columns, gate.type, up.type, down.type, activation, static_cast<bool>(gate_bias)};
    }
};

/// A table of n-grams, which stays on the disk. Each head reads the row that a hash of the latest tokens picks, and
/// the streams take up as much of those rows as they match.
struct NgramDescription {
    static constexpr int max_row_width = 512;

    const TensorInfo* table = nullptr;
    VectorSource table_scale = nullptr;
    Metadata::Integers multipliers;            ///< of a token and of those before it
    Metadata::Integers first_rows, head_rows;  ///< of each head: those for two tokens first, then those for three
    int end_token = 0;                         ///< stands for the tokens before one of its kind, or before the start
    int carried = 0;                           ///< where the rows lie among the carried columns
    MatrixSource key, value;
    VectorSource key_norm = nullptr, query_norm = nullptr, convolution_norm = nullptr, convolution = nullptr;
    int taps = 0;  ///< which lie `tokens()` apart

    int tokens() const { return static_cast<int>(multipliers.size()); }
    int heads() const { return static_cast<int>(first_rows.size()); }
    int spread_taps() const { return (taps - 1) * tokens() + 1; }
};

/// The start of an MTP head. Each stream becomes a projection of the token's embedding and of the hidden state that the
/// token before it had there, each through its norm.
struct FeedbackDescription {
    int hidden = 0;
    int streams = 1;
    int carried = 0;  ///< where the hidden state lies among the carried columns
    VectorSource embedding_norm = nullptr;
    VectorSource state_norm = nullptr;  ///< for all streams alike, or for each
    MatrixSource projection;
};

/// As `BranchNorms`. Without the norm of the sum, the branches are simply added.
struct BranchNormsDescription {
    VectorSource dense = nullptr, routed = nullptr, sum = nullptr, residual_scale = nullptr;
};

/// A block reads the mean of the normalised streams, with a gate on each value. It has no further norm.
struct GatedStreams {
    VectorSource norm = nullptr;
    MatrixSource down, up;  ///< which make the gates
    MatrixSource gains;     ///< with which it writes
};

/// A block reads a weighted sum of the streams, which also mix with each other. With no gates, it reads their mean.
struct BalancedStreams {
    MatrixSource gates = {};
    VectorSource scales = nullptr, biases = nullptr;
    int rounds = 0;
    float epsilon = 0;
};

struct ConnectionDescription {
    VectorSource norm = nullptr;
    std::variant<BranchNormsDescription, GatedStreams, BalancedStreams> form = {};

    bool only_adds() const {
        const auto* norms = std::get_if<BranchNormsDescription>(&form);
        return norms != nullptr && norms->sum == nullptr;
    }
};

/// With plain connections, x += mixer(norm(x)), and then x += dense(norm(x)) + routed(norm(x)).
struct LayerDescription {
    std::optional<FeedbackDescription> feedback;
    std::optional<NgramDescription> ngrams;
    ConnectionDescription mixer_connection;
    MixerDescription mixer;
    ConnectionDescription feed_forward_connection;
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
    float logit_cap = 0;  ///< or none
    int streams = 1;
    /// The columns that travel with the residual's streams, for what a layer needs from the host or from an earlier
    /// one.
    int carried = 0;
    MatrixSource embedding;
    std::vector<LayerDescription> layers;
    ConnectionDescription output_connection;
    MatrixSource output;
    /// Whether the hidden state that an MTP head reads is the last residual itself. Otherwise it is the output head's
    /// input.
    bool feeds_streams = false;
    /// The MTP head or the draft model that may go with this one.
    std::shared_ptr<const Description> drafter;

    bool has_tied_output() const { return output.tensor == embedding.tensor; }
    bool is_mtp_head() const { return layers.front().feedback.has_value(); }
    int hidden_state_width() const { return feeds_streams ? streams * hidden : hidden; }
    int residual_width() const { return streams * hidden + carried; }
    /// Adds so many carried columns, and returns the first.
    int carry(int columns) {
        constexpr int line_floats = 16;
        return std::exchange(carried, carried + round_up(columns, line_floats));
    }
};

/// Checks every key, shape and type that the model needs, and throws bad input for the first that is wrong.
/// The description points into the file, which must outlive it.
Description describe(const GgufFile& file);

/// Likewise for the model's MTP head, as a model of one layer. It lies in the model's file or in one of its own. Where
/// it has no embedding or output matrix, it has the very sources of the model.
Description describe_mtp_head(const GgufFile& file, const Description& model);

bool has_mtp_head(const GgufFile& file);
/// The file of an MTP head alone has none.
bool has_first_layer(const GgufFile& file);

}  // namespace moe
