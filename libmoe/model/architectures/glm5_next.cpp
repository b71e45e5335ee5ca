// GLM-5.3-Flash: DeepSeek V4's streams, Kimi's form of DeltaNet in most layers, and sparse latent attention in the
// rest.
#include "core/error.h"
#include "libmoe/model/architectures/latent.h"

namespace moe {
namespace {

DeltaDescription read_kimi_delta(Reader& reader, int layer, int hidden) {
    DeltaDescription delta;
    delta.key_heads = delta.value_heads = reader.layer_count("attention.head_count", layer, {}, max_heads);
    const int width = delta.head_width = reader.panels("kda.head_dim", max_delta_width);
    const int channels = delta.key_heads * width;
    delta.taps = reader.count("ssm.conv_kernel", {}, 2, max_convolution_taps);
    delta.activation = Activation::sigmoid;
    delta.decay_floor = static_cast<float>(reader.layer_number("kda.gate_lower_bound", layer));
    if (delta.decay_floor >= 0) {
        throw bad_input("{} is {}; expected a number below 0", reader.key("kda.gate_lower_bound"), delta.decay_floor);
    }
    const bool is_fused = reader.has_tensor(in_layer(layer, "attn_qkv"));
    if (is_fused) {
        delta.mixed = {reader.matrix(in_layer(layer, "attn_qkv"), hidden, 3 * channels)};
    }
    for (const std::string part : {"q", "k", "v"}) {
        if (!is_fused) {
            delta.mixed.push_back(reader.matrix(in_layer(layer, "attn_" + part), hidden, channels));
        }
        delta.convolution.push_back(
            reader.values(in_layer(layer, "ssm_conv1d_" + part), int64_t{delta.taps} * channels));
    }
    delta.gate = reader.matrix(in_layer(layer, "ssm_g_a"), hidden, width);
    delta.gate_up = reader.matrix(in_layer(layer, "ssm_g_b"), width, channels);
    delta.alpha = reader.matrix(in_layer(layer, "ssm_f_a"), hidden, width);
    delta.alpha_up = reader.matrix(in_layer(layer, "ssm_f_b"), width, channels);
    delta.beta = reader.matrix(in_layer(layer, "ssm_beta"), hidden, delta.value_heads);
    delta.decay_rate = reader.values(in_layer(layer, "ssm_a", ""), delta.value_heads);
    delta.decay_bias = reader.vector(in_layer(layer, "ssm_dt", ".bias"), channels);
    delta.norm = reader.vector(in_layer(layer, "ssm_norm"), width);
    delta.output = reader.matrix(in_layer(layer, "attn_output"), channels, hidden);
    return delta;
}

}  // namespace

Description describe_glm5_next(Reader& reader) {
    Description model = read_frame(reader);
    const bool is_head = reader.reads_mtp_head();  // which has a plain residual
    model.streams = is_head ? 1 : read_stream_count(reader);
    model.output_connection.form = is_head ? ConnectionDescription().form : BalancedStreams();
    reader.count("attention.indexer.kpool_select_tail", 1, 1, 1);
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        is_head ? read_norms(reader, index, model.hidden, "ffn_norm", layer)
                : read_balanced_connections(reader, index, model.hidden, layer);
        if (!is_head && reader.layer_number("attention.head_count_kv", index) == 0) {
            layer.mixer = read_kimi_delta(reader, index, model.hidden);
        } else {
            layer.mixer = read_latent(reader, index, model.hidden);
            read_latent_indexer(reader, index, {}, reader.count("attention.indexer.kpool", {}, 2, max_pooled_tokens),
                                is_head || reader.layer_number("attention.indexer.types", index, 1) != 0, model);
        }
        read_feed_forward(reader, index, model.hidden, layer);
        read_activation_limits(reader, index, Activation::limited_gate, layer);
        if (layer.routed) {
            read_biased_routing(reader, index, *layer.routed);
        }
    }
    return model;
}

}  // namespace moe
