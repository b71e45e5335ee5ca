// gpt-oss: a window in every other layer, attention sinks, and biases everywhere.
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

void read_biases(Reader& reader, int layer, RoutedDescription& routed) {
    const ExpertLayout layout = routed.layout();
    routed.router_bias = reader.vector(in_layer(layer, "ffn_gate_inp", ".bias"), routed.experts);
    routed.gate_bias = reader.column(in_layer(layer, "ffn_gate_exps", ".bias"), layout.width, routed.experts);
    routed.up_bias = reader.column(in_layer(layer, "ffn_up_exps", ".bias"), layout.width, routed.experts);
    routed.down_bias = reader.column(in_layer(layer, "ffn_down_exps", ".bias"), layout.hidden, routed.experts);
}

}  // namespace

Description describe_gpt_oss(Reader& reader) {
    const bool ollamas = reader.has_tensor(in_layer(0, "attn_out"));
    const AttentionStyle style = {.rope = {.usual_scaling = "yarn", .rounds_yarn_range = false},
                                  .output_name = ollamas ? "attn_out" : "attn_output"};
    Description model = read_frame(reader);
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        AttentionDescription attention = read_attention(reader, index, model.hidden, style);
        attention.window = index % 2 == 0 ? reader.count("attention.sliding_window") : 0;
        attention.sinks = reader.vector(in_layer(index, "attn_sinks", ollamas ? "" : ".weight"), attention.heads);
        layer.mixer = std::move(attention);

        read_norms(reader, index, model.hidden, ollamas ? "ffn_norm" : "post_attention_norm", layer);
        read_feed_forward(reader, index, model.hidden, layer);
        if (layer.routed) {
            layer.routed->activation = Activation::clamped_silu;
            read_biases(reader, index, *layer.routed);
        }
    }
    return model;
}

}  // namespace moe
