#include "libmoe/model/architectures/blocks.h"

#include <cmath>
#include <numbers>

#include "core/error.h"
#include "core/operations.h"

namespace moe {
namespace {

constexpr int max_layers = 1024;
constexpr int max_heads = 1024;

/// The factor on cosines and sines. A file's own replaces the usual one, as `attention_factor` does in transformers.
float yarn_amplitude(const Reader& reader, float factor) {
    const float usual = 1 + 0.1F * std::log(std::max(factor, 1.0F));
    const float given = reader.positive("rope.scaling.yarn_attn_factor", usual);
    // The converter writes vLLM's `attn_factor` to the same key. It is there to cancel the usual one, and
    // transformers ignores it.
    return std::abs(given * usual - 1) < 1e-3F ? usual : given;
}

/// YaRN leaves fast pairs alone, slows the slow ones by the whole factor, and blends those between.
void stretch_by_yarn(const Reader& reader, double base, float factor, bool rounds_range, RopeDescription& rope) {
    const int original = reader.count("rope.scaling.original_context_length",
                                      reader.count("context_length", {}, 1, INT32_MAX), 1, INT32_MAX);
    const auto pair_that_turns = [&](double times) {
        return rope.pairs * std::log(original / (2 * std::numbers::pi * times)) / std::log(base);
    };
    double low = std::max(0.0, pair_that_turns(reader.positive("rope.scaling.yarn_beta_fast", 32)));
    double high = std::min(2.0 * rope.pairs - 1, pair_that_turns(reader.positive("rope.scaling.yarn_beta_slow", 1)));
    if (reader.count("rope.scaling.yarn_truncate", rounds_range, 0, 1) != 0) {
        low = std::floor(low);
        high = std::ceil(high);
    }
    for (int pair = 0; pair < rope.pairs; ++pair) {
        const double blend = std::clamp((pair - low) / std::max(high - low, 1e-3), 0.0, 1.0);
        rope.frequencies[pair] *= static_cast<float>(1 - blend + blend / factor);
    }
    rope.amplitude *= yarn_amplitude(reader, factor);
}

RopeDescription read_rope(Reader& reader, int head_width, const AttentionStyle& style) {
    RopeDescription rope;
    rope.pairs = reader.count("rope.dimension_count", head_width, 2, head_width) / 2;
    rope.adjacent = style.adjacent_pairs;
    rope.divisors = reader.optional_vector("rope_freqs.weight", rope.pairs);
    rope.amplitude = reader.positive("rope.scaling.attn_factor", 1);
    const double base = reader.positive("rope.freq_base", 10000);
    for (int pair = 0; pair < rope.pairs; ++pair) {
        rope.frequencies.push_back(static_cast<float>(std::pow(base, -static_cast<double>(pair) / rope.pairs)));
    }
    const std::string_view scaling = reader.metadata().string(reader.key("rope.scaling.type"), style.usual_scaling);
    const float factor = reader.positive("rope.scaling.factor", reader.positive("rope.scale_linear", 1));
    if (scaling == "linear") {
        for (float& frequency : rope.frequencies) {
            frequency /= factor;
        }
    } else if (scaling == "yarn") {
        stretch_by_yarn(reader, base, factor, style.rounds_yarn_range, rope);
    } else if (scaling != "none") {
        throw bad_input("{} is \"{:.64}\"; expected none, linear or yarn", reader.key("rope.scaling.type"), scaling);
    }
    return rope;
}

/// The weights and biases of the queries, keys and values, which may be three tensors or one.
void read_attention_inputs(Reader& reader, int layer, int hidden, bool gated, AttentionDescription& attention) {
    const int width = attention.head_width;
    const int query_rows = attention.heads * width * (gated ? 2 : 1);
    const int cache_rows = attention.cache_heads * width;
    if (const std::string fused = in_layer(layer, "attn_qkv"); reader.has_tensor(fused)) {
        const MatrixSource all = reader.matrix(fused, hidden, query_rows + 2 * cache_rows);
        attention.query = all.stretch(0, query_rows);
        attention.key = all.stretch(query_rows, cache_rows);
        attention.value = all.stretch(query_rows + cache_rows, cache_rows);
    } else {
        attention.query = reader.matrix(in_layer(layer, "attn_q"), hidden, query_rows);
        attention.key = reader.matrix(in_layer(layer, "attn_k"), hidden, cache_rows);
        attention.value = reader.matrix(in_layer(layer, "attn_v"), hidden, cache_rows);
    }
    if (gated) {
        attention.gate = attention.query.part_of_each(attention.heads, width, width);
        attention.query = attention.query.part_of_each(attention.heads, 0, width);
    } else if (const std::string fused = in_layer(layer, "attn_qkv", ".bias"); reader.has_tensor(fused)) {
        attention.query_bias = attention.key_bias = attention.value_bias =
            reader.vector(fused, query_rows + 2 * cache_rows);
    } else {
        attention.query_bias = reader.optional_vector(in_layer(layer, "attn_q", ".bias"), query_rows);
        attention.key_bias = reader.optional_vector(in_layer(layer, "attn_k", ".bias"), cache_rows);
        attention.value_bias = reader.optional_vector(in_layer(layer, "attn_v", ".bias"), cache_rows);
    }
}

/// Blocks for multi-token prediction follow the layers. Files declare such a block and lack it, with or without
/// counting it, and hold one that they do not declare. So the tensors decide.
int count_layers(const Reader& reader) {
    const int blocks = reader.count("block_count", {}, 1, max_layers);
    const int first_declared = blocks - reader.count("nextn_predict_layers", 0, 0, blocks - 1);
    for (int block = 1; block < blocks; ++block) {
        const bool is_absent = !reader.has_tensor(in_layer(block, "attn_norm"));
        if (reader.is_prediction_block(block) || (block >= first_declared && is_absent)) {
            return block;
        }
    }
    return blocks;
}

DenseDescription read_dense(Reader& reader, int layer, int hidden, const std::string& ending, int width) {
    return {reader.matrix(in_layer(layer, "ffn_gate" + ending), hidden, width),
            reader.matrix(in_layer(layer, "ffn_up" + ending), hidden, width),
            reader.matrix(in_layer(layer, "ffn_down" + ending), width, hidden),
            {}};
}

RoutedDescription read_routed(Reader& reader, int layer, int hidden) {
    RoutedDescription routed;
    const int experts = routed.experts = reader.count("expert_count", {}, 1, max_experts);
    routed.experts_used = reader.count("expert_used_count", {}, 1, std::min(experts, max_experts_used));
    routed.router = reader.matrix(in_layer(layer, "ffn_gate_inp"), hidden, experts);
    const std::string fused = in_layer(layer, "ffn_gate_up_exps");
    const bool is_fused = reader.has_tensor(fused);
    // Writers differ on which key holds the width, and some leave it out.
    const int width = is_fused ? reader.rows_of(fused) / 2 : reader.rows_of(in_layer(layer, "ffn_gate_exps"));
    routed.down = reader.matrix(in_layer(layer, "ffn_down_exps"), width, hidden, experts);
    if (is_fused) {
        const MatrixSource both = reader.matrix(fused, hidden, 2 * width, experts);
        routed.gate = both.part_of_each(experts, 0, width);
        routed.up = both.part_of_each(experts, width, width);
    } else {
        routed.gate = reader.matrix(in_layer(layer, "ffn_gate_exps"), hidden, width, experts);
        routed.up = reader.matrix(in_layer(layer, "ffn_up_exps"), hidden, width, experts);
    }
    return routed;
}

}  // namespace

Description read_frame(Reader& reader) {
    Description model;
    model.architecture = reader.architecture();
    model.hidden = reader.count("embedding_length");
    model.trained_context = reader.count("context_length", {}, 1, INT32_MAX);
    model.epsilon = reader.positive("attention.layer_norm_rms_epsilon");
    model.layers.resize(count_layers(reader));

    const std::string tokens = "tokenizer.ggml.tokens";
    model.vocabulary = reader.metadata().contains(tokens) ? static_cast<int>(reader.metadata().strings(tokens).size())
                                                          : reader.rows_of("token_embd.weight");
    model.embedding = reader.matrix("token_embd.weight", model.hidden, model.vocabulary);
    model.output_norm = reader.vector("output_norm.weight", model.hidden);
    model.output = reader.has_tensor("output.weight") ? reader.matrix("output.weight", model.hidden, model.vocabulary)
                                                      : model.embedding;
    return model;
}

AttentionDescription read_attention(Reader& reader, int layer, int hidden, AttentionStyle style) {
    AttentionDescription attention;
    const int heads = attention.heads = reader.layer_count("attention.head_count", layer, {}, max_heads);
    attention.cache_heads = reader.layer_count("attention.head_count_kv", layer, heads, heads);
    if (heads % attention.cache_heads != 0) {
        throw bad_input("{} is {}, which does not divide the {} query heads", reader.key("attention.head_count_kv"),
                        attention.cache_heads, heads);
    }
    const int width = attention.head_width = reader.count("attention.key_length", hidden / heads, 2, max_head_width);
    reader.count("attention.value_length", width, width, width);
    attention.scale = 1 / std::sqrt(static_cast<float>(width));
    attention.rope = read_rope(reader, width, style);

    const int cache_width = attention.cache_heads * width;
    read_attention_inputs(reader, layer, hidden, style.gated, attention);
    attention.output = reader.matrix(in_layer(layer, style.output_name), heads * width, hidden);
    if (style.norms != HeadNorms::none) {
        const bool whole = style.norms == HeadNorms::all_heads;
        attention.query_norm = reader.vector(in_layer(layer, "attn_q_norm"), whole ? heads * width : width);
        attention.key_norm = reader.vector(in_layer(layer, "attn_k_norm"), whole ? cache_width : width);
    }
    if (!style.gated) {
        attention.output_bias = reader.optional_vector(in_layer(layer, style.output_name, ".bias"), hidden);
    }
    return attention;
}

void read_feed_forward(Reader& reader, int layer, int hidden, std::string_view norm_name, LayerDescription& result) {
    result.mixer_norm = reader.vector(in_layer(layer, "attn_norm"), hidden);
    result.feed_forward_norm = reader.vector(in_layer(layer, norm_name), hidden);
    if (reader.count("expert_count", 0, 0, max_experts) == 0 ||
        layer < reader.count("leading_dense_block_count", 0, 0, max_layers)) {
        result.dense = read_dense(reader, layer, hidden, "",
                                  reader.layer_count("feed_forward_length", layer, {}, Reader::largest_count));
        return;
    }
    result.routed = read_routed(reader, layer, hidden);
    if (const std::string shared = in_layer(layer, "ffn_up_shexp"); reader.has_tensor(shared)) {
        result.dense = read_dense(reader, layer, hidden, "_shexp", reader.rows_of(shared));
    }
}

void read_sigmoid_routing(Reader& reader, int layer, RoutedDescription& routed) {
    constexpr int sigmoid = 2;
    reader.count("expert_gating_func", sigmoid, sigmoid, sigmoid);
    reader.count("expert_group_count", 1, 0, 1);
    routed.routing.kind = Routing::Kind::sigmoid;
    routed.routing.scale = reader.positive("expert_weights_scale", 1);
    routed.selection_bias = reader.vector(in_layer(layer, "exp_probs_b", ".bias"), routed.experts);
}

Description read_transformer(Reader& reader, AttentionStyle style) {
    Description model = read_frame(reader);
    for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
        model.layers[layer].mixer = read_attention(reader, layer, model.hidden, style);
        read_feed_forward(reader, layer, model.hidden, "ffn_norm", model.layers[layer]);
    }
    return model;
}

}  // namespace moe
