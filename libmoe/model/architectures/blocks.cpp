#include "libmoe/model/architectures/blocks.h"

#include <cmath>

#include "core/error.h"

namespace moe {
namespace {

constexpr int max_layers = 1024;

/// The weights and biases of the queries, keys and values, which may be three tensors or one.
void read_attention_inputs(Reader& reader, int layer, int hidden, const AttentionStyle& style,
                           AttentionDescription& attention) {
    const bool gated = style.gated;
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
        const std::string value = in_layer(layer, "attn_v");
        const bool is_key = style.is_bare && !gated && !reader.has_tensor(value);
        attention.value = is_key ? attention.key : reader.matrix(value, hidden, cache_rows);
    }
    if (gated) {
        attention.gate = attention.query.part_of_each(attention.heads, width, width);
        attention.query = attention.query.part_of_each(attention.heads, 0, width);
    }
    if (style.is_bare) {
        return;
    }
    if (const std::string fused = in_layer(layer, "attn_qkv", ".bias"); reader.has_tensor(fused)) {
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
        const bool is_absent =
            !reader.has_tensor(in_layer(block, "attn_norm")) && !reader.has_tensor(in_layer(block, "hc_attn_norm"));
        if (reader.is_prediction_block(block) || (block >= first_declared && is_absent)) {
            return block;
        }
    }
    return blocks;
}

DenseDescription read_gated_network(Reader& reader, int layer, int hidden, const std::string& ending, int width) {
    return {reader.matrix(in_layer(layer, "ffn_gate" + ending), hidden, width),
            reader.matrix(in_layer(layer, "ffn_up" + ending), hidden, width),
            reader.matrix(in_layer(layer, "ffn_down" + ending), width, hidden),
            {}};
}

Description mtp_frame(const Reader& reader) {
    Description head = *reader.drafted();
    reader.count("embedding_length", {}, head.hidden, head.hidden);
    if (const std::string tokens = "tokenizer.ggml.tokens";
        reader.metadata().contains(tokens) && std::ssize(reader.metadata().strings(tokens)) != head.vocabulary) {
        throw bad_input("the MTP head has a vocabulary of {} tokens, and the model one of {}",
                        reader.metadata().strings(tokens).size(), head.vocabulary);
    }
    head.carried = 0;
    head.layers.assign(reader.first_layer() + 1, {});
    return head;
}

Activation limited(Activation::Kind kind, double limit) {
    return limit > 0 ? Activation(kind, static_cast<float>(limit)) : Activation();
}

}  // namespace

void refuse_model(std::string_view what) {
    throw bad_input(
        "{} is not supported; llama.cpp may run it, with libmoe's backend for its experts (docs/llama-cpp.md)", what);
}

DenseDescription read_dense(Reader& reader, int layer, int hidden) {
    return read_gated_network(reader, layer, hidden, "",
                              reader.layer_count("feed_forward_length", layer, {}, Reader::largest_count));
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

Description read_frame(Reader& reader, Ending ending) {
    if (reader.reads_mtp_head()) {
        return mtp_frame(reader);
    }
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
    model.output_connection.norm = ending == Ending::norm ? reader.vector("output_norm.weight", model.hidden) : nullptr;
    model.output = reader.has_tensor("output.weight") ? reader.matrix("output.weight", model.hidden, model.vocabulary)
                                                      : model.embedding;
    return model;
}

void read_mtp_parts(Reader& reader, Description& head) {
    const auto own = [&](std::string_view name) {
        return in_layer(reader.first_layer(), fmt::format("nextn.{}", name));
    };
    const int hidden = head.hidden;
    const bool norms_each_stream = std::holds_alternative<GatedStreams>(head.output_connection.form);
    head.layers.front().feedback = {hidden,
                                    head.streams,
                                    head.carry(head.hidden_state_width()),
                                    reader.vector(own("enorm"), hidden),
                                    reader.values(own("hnorm"), norms_each_stream ? head.streams * hidden : hidden),
                                    reader.matrix(own("eh_proj"), 2 * hidden, hidden)};
    if (VectorSource norm = reader.optional_vector(own("shared_head_norm"), hidden)) {
        head.output_connection.norm = norm;
    }
    for (const auto& [name, matrix] :
         {std::pair("embed_tokens", &head.embedding), {"shared_head_head", &head.output}}) {
        *matrix = reader.has_tensor(own(name)) ? reader.matrix(own(name), hidden, head.vocabulary) : *matrix;
    }
}

int read_stream_count(const Reader& reader) {
    return reader.count("hyper_connection.count", {}, residual_streams, residual_streams);
}

AttentionDescription read_attention(Reader& reader, int layer, int hidden, const AttentionStyle& style) {
    AttentionDescription attention;
    const int heads = attention.heads = reader.layer_count("attention.head_count", layer, {}, max_heads);
    attention.cache_heads = reader.layer_count("attention.head_count_kv", layer, heads, heads);
    if (heads % attention.cache_heads != 0) {
        throw bad_input("{} is {}, which does not divide the {} query heads", reader.key("attention.head_count_kv"),
                        attention.cache_heads, heads);
    }
    int& width = attention.head_width = style.head_width;
    if (width == 0) {
        width = reader.count("attention.key_length", hidden / heads, 2, max_head_width);
        reader.count("attention.value_length", width, width, width);
    }
    attention.scale = 1 / std::sqrt(static_cast<float>(width));
    attention.rope = style.own_rope ? *style.own_rope : read_rope(reader, width, style.rope);

    const int cache_width = attention.cache_heads * width;
    read_attention_inputs(reader, layer, hidden, style, attention);
    attention.output = reader.matrix(in_layer(layer, style.output_name), heads * width, hidden);
    if (style.norms != HeadNorms::none) {
        const bool whole = style.norms == HeadNorms::all_heads;
        attention.query_norm = reader.vector(in_layer(layer, "attn_q_norm"), whole ? heads * width : width);
        attention.key_norm = reader.vector(in_layer(layer, "attn_k_norm"), whole ? cache_width : width);
    }
    if (!style.is_bare) {
        attention.output_bias = reader.optional_vector(in_layer(layer, style.output_name, ".bias"), hidden);
    }
    return attention;
}

IndexerSizes read_indexer_sizes(const Reader& reader, int turned, int block_rows) {
    constexpr int max_picks = 1 << 14;
    const int tokens = reader.count("attention.indexer.top_k", {}, block_rows, max_picks);
    if (tokens % block_rows != 0) {
        throw bad_input("{} is {}; expected a multiple of {}", reader.key("attention.indexer.top_k"), tokens,
                        block_rows);
    }
    return {reader.count("attention.indexer.head_count", {}, 1, max_index_heads),
            reader.count("attention.indexer.key_length", {}, std::max(turned, 1), max_index_width),
            tokens / block_rows};
}

void read_norms(Reader& reader, int layer, int hidden, std::string_view second_name, LayerDescription& result) {
    result.mixer_connection.norm = reader.vector(in_layer(layer, "attn_norm"), hidden);
    result.feed_forward_connection.norm = reader.vector(in_layer(layer, second_name), hidden);
}

void read_feed_forward(Reader& reader, int layer, int hidden, LayerDescription& result) {
    if (reader.count("expert_count", 0, 0, max_experts) == 0 || reader.has_tensor(in_layer(layer, "ffn_down")) ||
        layer < reader.count("leading_dense_block_count", 0, 0, max_layers)) {
        result.dense = read_dense(reader, layer, hidden);
        return;
    }
    result.routed = read_routed(reader, layer, hidden);
    if (const std::string shared = in_layer(layer, "ffn_up_shexp"); reader.has_tensor(shared)) {
        result.dense = read_gated_network(reader, layer, hidden, "_shexp", reader.rows_of(shared));
    }
}

void read_activation_limits(const Reader& reader, int layer, Activation::Kind kind, LayerDescription& result) {
    const double routed = reader.layer_number("swiglu_clamp_exp", layer, 0);
    const double dense =
        reader.layer_number("swiglu_clamp_shexp", layer, kind == Activation::limited_gate ? routed : 0);
    if (result.routed) {
        result.routed->activation = limited(kind, routed);
    }
    if (result.dense) {
        result.dense->activation = limited(kind, dense);
    }
}

void read_biased_routing(Reader& reader, int layer, RoutedDescription& routed, Routing::Kind kind) {
    const int number_in_file = kind == Routing::Kind::sigmoid ? 2 : 4;
    reader.count("expert_gating_func", number_in_file, number_in_file, number_in_file);
    Routing& routing = routed.routing;
    routing.kind = kind;
    routing.scale = reader.positive("expert_weights_scale", 1);
    routing.normalised = reader.count("expert_weights_norm", routing.normalised, 0, 1) != 0;
    if (reader.count("expert_group_count", 1, 0, std::min(max_expert_groups, routed.experts / 2 + 1)) > 1) {
        routing.groups = reader.divisor("expert_group_count", {}, routed.experts, "experts");
        const int least = divide_up(routed.experts_used, routed.experts / routing.groups);
        routing.groups_used = reader.count("expert_group_used_count", {}, least, routing.groups);
    }
    if (routed.given == nullptr) {
        routed.selection_bias = reader.vector(in_layer(layer, "exp_probs_b", ".bias"), routed.experts);
    }
}

Description read_transformer(Reader& reader, const AttentionStyle& style) {
    Description model = read_frame(reader);
    for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
        model.layers[layer].mixer = read_attention(reader, layer, model.hidden, style);
        read_norms(reader, layer, model.hidden, "ffn_norm", model.layers[layer]);
        read_feed_forward(reader, layer, model.hidden, model.layers[layer]);
    }
    return model;
}

}  // namespace moe
