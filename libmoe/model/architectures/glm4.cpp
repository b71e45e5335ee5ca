// GLM-4.5 and later: some dense layers first, and then a sigmoid router beside a shared expert.
#include "libmoe/model/architectures/blocks.h"

namespace moe {

Description describe_glm4(Reader& reader) {
    Description model = read_frame(reader);
    const HeadNorms norms = reader.has_tensor(in_layer(0, "attn_q_norm")) ? HeadNorms::each_head : HeadNorms::none;
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        layer.mixer = read_attention(reader, index, model.hidden, {.norms = norms});
        read_norms(reader, index, model.hidden, "post_attention_norm", layer);
        read_feed_forward(reader, index, model.hidden, layer);
        if (layer.routed) {
            read_biased_routing(reader, index, *layer.routed);
        }
    }
    return model;
}

}  // namespace moe
