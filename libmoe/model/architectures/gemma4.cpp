// Gemma 4: a window in most layers, norms after the branches, and any experts beside a dense block.
#include "core/error.h"
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

AttentionDescription read_gemma_attention(Reader& reader, int layer, int hidden) {
    AttentionStyle style = {.norms = HeadNorms::each_head, .is_bare = true};
    const bool has_window = reader.layer_number("attention.sliding_window_pattern", layer) != 0;
    if (has_window) {
        style.head_width = reader.count("attention.key_length_swa", {}, 2, max_head_width);
        style.own_rope = plain_rope(reader.count("rope.dimension_count_swa", style.head_width, 2, style.head_width),
                                    reader.positive("rope.freq_base_swa", 10000));
    } else {
        style.head_width = reader.count("attention.key_length", {}, 2, max_row_value_width);
    }
    AttentionDescription attention = read_attention(reader, layer, hidden, style);
    attention.window = has_window ? reader.count("attention.sliding_window") : 0;
    attention.scale = 1;
    attention.normalises_values = true;
    return attention;
}

void read_gemma_experts(Reader& reader, int index, int hidden, LayerDescription& layer, BranchNormsDescription& norms) {
    RoutedDescription& routed = layer.routed.emplace(read_routed(reader, index, hidden));
    routed.activation = Activation::gelu;
    routed.router_norm = reader.vector(in_layer(index, "ffn_gate_inp", ".scale"), hidden);
    routed.router_norm_scale = 1 / std::sqrt(static_cast<float>(hidden));
    routed.expert_norm = reader.vector(in_layer(index, "pre_ffw_norm_2"), hidden);
    if (routed.down.scales == nullptr) {  // FP8 weights take that tensor as their own scales.
        routed.expert_scales = reader.optional_vector(in_layer(index, "ffn_down_exps", ".scale"), routed.experts);
    }
    norms.dense = reader.vector(in_layer(index, "post_ffw_norm_1"), hidden);
    norms.routed = reader.vector(in_layer(index, "post_ffw_norm_2"), hidden);
}

}  // namespace

Description describe_gemma4(Reader& reader) {
    if (reader.count("embedding_length_per_layer_input", 0, 0) + reader.count("attention.shared_kv_layers", 0, 0) > 0) {
        refuse_model("a Gemma 4 with embeddings for each layer or with shared caches, as E2B and E4B are,");
    }
    Description model = read_frame(reader);
    const int hidden = reader.count("embedding_length", {}, 1, BranchNorms::max_width);
    model.embedding_scale = std::sqrt(static_cast<float>(hidden));
    model.logit_cap = reader.positive("final_logit_softcapping", 0);
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        read_norms(reader, index, hidden, "ffn_norm", layer);
        layer.mixer = read_gemma_attention(reader, index, hidden);
        layer.mixer_connection.form =
            BranchNormsDescription{.sum = reader.vector(in_layer(index, "post_attention_norm"), hidden)};

        BranchNormsDescription norms = {
            .sum = reader.vector(in_layer(index, "post_ffw_norm"), hidden),
            .residual_scale = reader.optional_vector(in_layer(index, "layer_output_scale"), 1)};
        layer.dense = read_dense(reader, index, hidden);
        layer.dense->activation = Activation::gelu;
        if (reader.has_tensor(in_layer(index, "ffn_gate_inp"))) {
            read_gemma_experts(reader, index, hidden, layer, norms);
        }
        layer.feed_forward_connection.form = norms;
    }
    return model;
}

}  // namespace moe
