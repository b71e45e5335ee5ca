// How each architecture's checkpoint maps to GGUF. To add one, add a row to the table in architectures.cpp.
#pragma once

#include <string_view>
#include <vector>

#include "libmoe/hub/convert/orders.h"
#include "libmoe/hub/convert/sizes.h"

namespace moe::hub {

/// A shape in terms of any model's sizes, with the slowest axis first.
using Axes = std::vector<int64_t Sizes::*>;

/// One way in which checkpoints store a GGUF tensor.
struct Origin {
    std::string_view name;  ///< With "{}" in it, there is a tensor for each expert, whose number goes there.
    Order order = as_stored;
    Axes axes = {};  ///< Empty if they are those of the GGUF tensor, or of one expert of it.
};

/// What becomes of the values. All but `rounded` matrices stay F32.
enum class Treatment {
    rounded,
    exact,     ///< A small matrix whose errors would reach far.
    plus_one,  ///< A norm that is stored as its difference from 1.
    decay,     ///< A rate that is stored as its logarithm: x becomes -exp(x).
};

struct TensorRule {
    std::string_view gguf_name;
    Axes axes;
    std::vector<Origin> origins;  ///< The first that the checkpoint has is used.
    Treatment treatment = Treatment::rounded;
};

using TensorRules = std::vector<TensorRule>;

/// A number that passes from config.json into the metadata.
struct Multiplier {
    std::string_view gguf_key;
    const char* config_key;
};

/// Names in a layer follow "blk.N." in GGUF and "model.layers.N." in the checkpoint. Those of the frame follow
/// nothing and "model.".
struct Architecture {
    std::vector<std::string_view> class_names;  ///< As in config.json.
    std::string_view gguf_name;
    const TensorRules* frame;                     ///< What lies outside the layers, but for `output_tensor`.
    std::vector<const TensorRules*> attention;    ///< What a layer of attention holds,
    const TensorRules* delta_net = nullptr;       ///< or else a recurrent one,
    std::vector<const TensorRules*> every_layer;  ///< and what both do.
    const char* width_key = "intermediate_size";
    std::vector<Multiplier> multipliers = {};
    bool has_rope_sections = false;  ///< Whether the pairs of a head are shared out over time, height and width.

    // What transformers assumes where config.json is silent.
    float default_rope_base = 1e4F;
    float default_rotary_factor = 1;
    bool default_norm_topk_prob = true;

    /// Whether the shape of something in `every_layer` depends on `size`.
    bool uses(int64_t Sizes::*size) const;
};

const std::vector<Architecture>& architectures();

/// Absent when the embeddings are tied. Its name has no prefix.
extern const TensorRule output_tensor;

}  // namespace moe::hub
