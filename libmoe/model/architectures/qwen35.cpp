// Qwen3.5, Qwen3.6 and Qwen3-Next: gated DeltaNet in most layers, and gated attention in the rest.
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

bool is_recurrent(const Reader& reader, int layer) {
    if (reader.has_key("attention.recurrent_layers")) {
        const Metadata::Integers& flags = reader.metadata().integers(reader.key("attention.recurrent_layers"));
        if (layer < std::ssize(flags)) {
            return flags[layer] != 0;
        }
    }
    return (layer + 1) % reader.count("full_attention_interval", 4) != 0;
}

DeltaDescription read_delta_sizes(const Reader& reader) {
    DeltaDescription delta;
    delta.value_heads = reader.count("ssm.time_step_rank", {}, 1, max_heads);
    delta.key_heads = reader.divisor("ssm.group_count", {}, delta.value_heads, "value heads");
    delta.head_width = reader.panels("ssm.state_size", max_delta_width);
    delta.taps = reader.count("ssm.conv_kernel", {}, 2, max_convolution_taps);
    return delta;
}

void read_delta_inputs(Reader& reader, int layer, int hidden, DeltaDescription& delta) {
    const int groups = delta.key_heads;
    const int ratio = delta.value_heads / groups;
    const int width = delta.head_width;
    if (const std::string joint = in_layer(layer, "ssm_in"); reader.has_tensor(joint)) {
        // Early Qwen3-Next files keep the checkpoint's order: query, key, values and gates for each key head.
        const MatrixSource all = reader.matrix(joint, hidden, delta.channels() + delta.value_heads * width);
        delta.mixed = {all.part_of_each(groups, 0, width), all.part_of_each(groups, width, width),
                       all.part_of_each(groups, 2 * width, ratio * width)};
        delta.gate = all.part_of_each(groups, (2 + ratio) * width, ratio * width);
    } else if (const std::string merged = in_layer(layer, "attn_qkv_gate"); reader.has_tensor(merged)) {
        const MatrixSource both = reader.matrix(merged, hidden, delta.channels() + delta.value_heads * width);
        delta.mixed = {both.stretch(0, delta.channels())};
        delta.gate = both.stretch(delta.channels(), delta.value_heads * width);
    } else {
        delta.mixed = {reader.matrix(in_layer(layer, "attn_qkv"), hidden, delta.channels())};
        delta.gate = reader.matrix(in_layer(layer, "attn_gate"), hidden, delta.value_heads * width);
    }

    // The tensors tell the order of the heads more surely than the architecture's name does.
    delta.grouped = reader.has_tensor(in_layer(layer, "ssm_ba"));
    if (delta.grouped) {
        const MatrixSource both = reader.matrix(in_layer(layer, "ssm_ba"), hidden, 2 * delta.value_heads);
        delta.beta = both.part_of_each(groups, 0, ratio);
        delta.alpha = both.part_of_each(groups, ratio, ratio);
    } else if (const std::string merged = in_layer(layer, "ssm_beta_alpha"); reader.has_tensor(merged)) {
        const MatrixSource both = reader.matrix(merged, hidden, 2 * delta.value_heads);
        delta.beta = both.stretch(0, delta.value_heads);
        delta.alpha = both.stretch(delta.value_heads, delta.value_heads);
    } else {
        delta.beta = reader.matrix(in_layer(layer, "ssm_beta"), hidden, delta.value_heads);
        delta.alpha = reader.matrix(in_layer(layer, "ssm_alpha"), hidden, delta.value_heads);
    }
}

DeltaDescription read_delta(Reader& reader, int layer, int hidden) {
    DeltaDescription delta = read_delta_sizes(reader);
    read_delta_inputs(reader, layer, hidden, delta);
    delta.convolution = {reader.vector(in_layer(layer, "ssm_conv1d"), delta.taps, delta.channels())};
    delta.decay_rate = reader.vector(in_layer(layer, "ssm_a", ""), delta.value_heads);
    const bool bare_bias = reader.has_tensor(in_layer(layer, "ssm_dt", ""));  // as Ollama names it
    delta.decay_bias = reader.vector(in_layer(layer, "ssm_dt", bare_bias ? "" : ".bias"), delta.value_heads);
    delta.norm = reader.vector(in_layer(layer, "ssm_norm"), delta.head_width);
    delta.output = reader.matrix(in_layer(layer, "ssm_out"), delta.value_heads * delta.head_width, hidden);
    return delta;
}

}  // namespace

void read_qwen35_blocks(Reader& reader, int index, int hidden, LayerDescription& layer) {
    if (!reader.reads_mtp_head() && is_recurrent(reader, index)) {
        layer.mixer = read_delta(reader, index, hidden);
    } else {
        layer.mixer = read_attention(reader, index, hidden, {.norms = HeadNorms::each_head, .gated = true});
    }
    read_feed_forward(reader, index, hidden, layer);
    if (layer.routed && layer.dense) {
        layer.dense->output_gate = reader.matrix(in_layer(index, "ffn_gate_inp_shexp"), hidden, 1);
    }
}

Description describe_qwen35(Reader& reader) {
    Description model = read_frame(reader);
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        read_norms(reader, index, model.hidden, "post_attention_norm", model.layers[index]);
        read_qwen35_blocks(reader, index, model.hidden, model.layers[index]);
    }
    return model;
}

}  // namespace moe
