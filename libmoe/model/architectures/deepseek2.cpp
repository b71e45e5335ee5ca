// Latent attention in every layer: DeepSeek V3 and R1, Kimi K2 and GLM-4.7-Flash. DeepSeek V3.2 and GLM-5 add an
// indexer.
#include "libmoe/model/architectures/latent.h"

namespace moe {
namespace {

/// Early files of V3 and R1 do not say that their experts form groups.
void assume_groups_of_v3(const Reader& reader, int hidden, RoutedDescription& routed) {
    if (!reader.has_key("expert_group_count") && routed.experts == 256 && routed.experts_used == 8 && hidden == 7168) {
        routed.routing.groups = 8;
        routed.routing.groups_used = 4;
    }
}

/// Files of GLM-5.2 may not list the layers that search. That model is the first with so long a context.
bool searches_in_glm5(const Reader& reader, int layer, const Description& model) {
    const bool usually = model.trained_context < 1 << 20 || layer < 2 || layer % 4 == 2;
    return reader.layer_number("attention.indexer.types", layer, usually) != 0;
}

}  // namespace

Description describe_deepseek2(Reader& reader) {
    Description model = read_frame(reader);
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        read_norms(reader, index, model.hidden, "ffn_norm", layer);
        layer.mixer = read_latent(reader, index, model.hidden);
        read_feed_forward(reader, index, model.hidden, layer);
        if (!layer.routed) {
            continue;
        }
        if (!reader.has_tensor(in_layer(index, "exp_probs_b", ".bias"))) {
            refuse_model("a deepseek2 model with a softmax router, as DeepSeek V2 is,");
        }
        layer.routed->routing.normalised = false;  // The converter writes the key only where it is true.
        read_biased_routing(reader, index, *layer.routed);
        assume_groups_of_v3(reader, model.hidden, *layer.routed);
    }
    return model;
}

Description describe_deepseek32(Reader& reader) {
    Description model = describe_deepseek2(reader);
    const bool is_glm = model.architecture == "glm-dsa";
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        RopeDescription rope = std::get<LatentDescription>(model.layers[index].mixer).rope;
        rope.adjacent = is_glm;
        if (!reader.reads_mtp_head()) {
            read_latent_indexer(reader, index, rope, 1, !is_glm || searches_in_glm5(reader, index, model), model);
        } else if (reader.has_tensor(in_layer(index, "indexer.attn_k"))) {
            read_latent_indexer(reader, index, rope, 1, true, model);
        }
    }
    return model;
}

}  // namespace moe
