// Step 3.5 and 3.7: a window in most layers, a gate on each head, and limits on some layers' activations.
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

AttentionDescription read_step_attention(Reader& reader, int layer, int hidden) {
    const int width = reader.count("attention.key_length", {}, 4, max_head_width);
    const bool has_window = reader.layer_number("attention.sliding_window_pattern", layer) != 0;
    RopeDescription rope =
        plain_rope(width, reader.positive("rope.freq_base_swa", reader.positive("rope.freq_base", 10000)));
    if (!has_window) {
        rope = scaled_rope(reader, width / 2, {});
        rope.divisors = reader.optional_vector("rope_freqs.weight", width / 2);  // of which the first half counts
    }
    const bool has_norms = reader.has_tensor(in_layer(layer, "attn_q_norm"));
    AttentionDescription attention = read_attention(
        reader, layer, hidden, {.norms = has_norms ? HeadNorms::each_head : HeadNorms::none, .own_rope = rope});
    attention.window = has_window ? reader.count("attention.sliding_window") : 0;
    if (const std::string gate = in_layer(layer, "attn_gate"); reader.has_tensor(gate)) {
        attention.gate = reader.matrix(gate, hidden, attention.heads);
    }
    return attention;
}

}  // namespace

Description describe_step35(Reader& reader) {
    Description model = read_frame(reader);
    model.feeds_streams = true;
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        read_norms(reader, index, model.hidden, "ffn_norm", layer);
        layer.mixer = read_step_attention(reader, index, model.hidden);
        read_feed_forward(reader, index, model.hidden, layer);
        read_activation_limits(reader, index, Activation::limited_silu, layer);
        if (layer.routed) {
            read_biased_routing(reader, index, *layer.routed);
        }
    }
    return model;
}

}  // namespace moe
