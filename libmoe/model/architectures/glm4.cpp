// GLM-4.5 and later: some dense layers first, and then a sigmoid router beside a shared expert.
#include "libmoe/model/architectures/blocks.h"

namespace moe {

Description describe_glm4(Reader& reader) {
    Description model = read_frame(reader);
    const HeadNorms norms = reader.has_tensor(in_layer(0, "attn_q_norm")) ? HeadNorms::each_head : HeadNorms::none;
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        layer.mixer = read_attention(reader, index, model.hidden, {.norms = norms});
        read_feed_forward(reader, index, model.hidden, "post_attention_norm", layer);
        if (layer.routed) {
            read_sigmoid_routing(reader, index, *layer.routed);
            layer.routed->routing.normalised = reader.count("expert_weights_norm", 1, 0, 1) != 0;
        }
    }
    return model;
}

}  // namespace moe
