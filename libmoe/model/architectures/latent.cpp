#include "libmoe/model/architectures/latent.h"

#include "core/error.h"

namespace moe {
namespace {

/// Where YaRN comes with a multiplier, it sharpens the softmax and leaves cosines and sines alone.
void read_latent_rope(Reader& reader, int turned, int head_width, LatentDescription& mixer) {
    mixer.rope = scaled_rope(reader, turned, {.adjacent = true});
    float sharpness = 1;
    if (const float multiplier = reader.positive("rope.scaling.yarn_log_multiplier", 0); multiplier > 0) {
        sharpness += multiplier * std::log(std::max(reader.positive("rope.scaling.factor", 1), 1.0F));
        mixer.rope.amplitude = 1;
    }
    mixer.scale = sharpness * sharpness / std::sqrt(static_cast<float>(head_width));
}

/// Older files have one matrix that makes each head's key and value from the latent. Queries need its keys transposed.
void read_joint_heads(Reader& reader, int layer, int latent, int plain, int value, LatentDescription& mixer) {
    const MatrixSource both = reader.matrix(in_layer(layer, "attn_kv_b"), latent, mixer.heads * (plain + value));
    if (both.tensor->is_fp8()) {
        throw bad_input("tensor {} has type F8_E4M3, which is not supported for it", both.tensor->name);
    }
    const bool rounds = info_of(both.type).quantised && plain % info_of(WeightType::q8_0).block_values == 0;
    mixer.keys = {both.tensor, rounds ? WeightType::q8_0 : WeightType::f32, mixer.heads * latent, plain};
    mixer.keys.transposed_period = plain + value;
    mixer.values = both.part_of_each(mixer.heads, plain, value);
}

/// The nearest layer before this one whose indexer searches.
IndexerDescription& searching_before(int layer, Description& model) {
    for (int earlier = layer - 1; earlier >= 0; --earlier) {
        if (auto* mixer = std::get_if<LatentDescription>(&model.layers[earlier].mixer); mixer && mixer->indexer) {
            return *mixer->indexer;
        }
    }
    throw bad_input("layer {} takes the picks of an earlier indexer, but there is none", layer);
}

/// All layers that share picks use the same carried columns, one group after another.
int carried_picks(int picks, Description& model) {
    for (const LayerDescription& layer : model.layers) {
        if (const auto* mixer = std::get_if<LatentDescription>(&layer.mixer);
            mixer && mixer->indexer && mixer->indexer->carried) {
            return mixer->indexer->carried.value_or(0);
        }
    }
    return model.carry(picks);
}

}  // namespace

LatentDescription read_latent(Reader& reader, int layer, int hidden) {
    LatentDescription mixer;
    const int heads = mixer.heads = reader.layer_count("attention.head_count", layer, {}, max_heads);
    const bool is_joint =
        reader.has_tensor(in_layer(layer, "attn_kv_b")) && !reader.has_tensor(in_layer(layer, "attn_k_b"));
    const std::string ending = reader.has_key("attention.key_length_mla") ? "_mla" : "";
    const int latent = reader.panels("attention.kv_lora_rank", max_row_value_width);
    const int turned = reader.count("rope.dimension_count", {}, 0, max_row_key_width - latent) / 2 * 2;
    const int width = reader.count("attention.key_length" + ending, {}, turned + 1, max_row_key_width);
    const int value = reader.panels("attention.value_length" + ending, max_row_value_width);
    read_latent_rope(reader, turned, width, mixer);

    if (const std::string down = in_layer(layer, "attn_q_a"); reader.has_tensor(down)) {
        mixer.query_down = reader.matrix(down, hidden, reader.count("attention.q_lora_rank"));
        mixer.query_norm = reader.vector(in_layer(layer, "attn_q_a_norm"), mixer.query_down.rows);
    }
    const MatrixSource queries = mixer.query_down
                                     ? reader.matrix(in_layer(layer, "attn_q_b"), mixer.query_down.rows, heads * width)
                                     : reader.matrix(in_layer(layer, "attn_q"), hidden, heads * width);
    mixer.plain_queries = queries.part_of_each(heads, 0, width - turned);
    mixer.turned_queries = turned > 0 ? queries.part_of_each(heads, width - turned, turned) : MatrixSource();
    mixer.latent = reader.matrix(in_layer(layer, "attn_kv_a_mqa"), hidden, latent + turned);
    mixer.latent_norm = reader.vector(in_layer(layer, "attn_kv_a_norm"), latent);
    if (is_joint) {
        read_joint_heads(reader, layer, latent, width - turned, value, mixer);
    } else {
        mixer.keys = reader.matrix(in_layer(layer, "attn_k_b"), width - turned, latent, heads);
        mixer.values = reader.matrix(in_layer(layer, "attn_v_b"), latent, value, heads);
        reader.pass_over(in_layer(layer, "attn_kv_b"));  // Files for ik_llama.cpp have both forms.
    }
    mixer.output = reader.matrix(in_layer(layer, "attn_output"), heads * value, hidden);
    return mixer;
}

void read_latent_indexer(Reader& reader, int layer, const RopeDescription& rope, int block, bool searches,
                         Description& model) {
    auto& mixer = std::get<LatentDescription>(model.layers[layer].mixer);
    const IndexerSizes sizes = read_indexer_sizes(reader, 2 * rope.pairs, block);
    IndexerDescription indexer = {sizes.picks, block};
    if (!searches) {
        indexer.carried = searching_before(layer, model).carried = carried_picks(sizes.picks, model);
        reader.pass_over(in_layer(layer, "indexer", ""));
        mixer.indexer = indexer;
        return;
    }
    indexer.keys = {.group = block,
                    .values = reader.matrix(in_layer(layer, "indexer.attn_k"), model.hidden, sizes.width),
                    .token_norm = reader.vector(in_layer(layer, "indexer.k_norm"), sizes.width),
                    .token_norm_bias = reader.vector(in_layer(layer, "indexer.k_norm", ".bias"), sizes.width),
                    .rope = rope};
    if (block > 1) {
        indexer.keys.gates = reader.matrix(in_layer(layer, "indexer_compressor_gate"), model.hidden, sizes.width);
        indexer.keys.biases = reader.vector(in_layer(layer, "indexer_compressor_ape"), sizes.width, block);
    }
    indexer.queries =
        reader.matrix(in_layer(layer, "indexer.attn_q_b"), mixer.plain_queries.columns, sizes.heads * sizes.width);
    indexer.head_weights = reader.matrix(in_layer(layer, "indexer.proj"), model.hidden, sizes.heads);
    mixer.indexer = indexer;
}

BalancedStreams read_balanced_streams(Reader& reader, const std::string& stem, int hidden, bool writes) {
    constexpr int max_rounds = 1000;
    const int gates = writes ? (2 + residual_streams) * residual_streams : residual_streams;
    return {reader.matrix(stem + "_fn.weight", residual_streams * hidden, gates),
            reader.vector(stem + "_scale.weight", writes ? 3 : 1), reader.vector(stem + "_base.weight", gates),
            reader.count("hyper_connection.sinkhorn_iterations", {}, 1, max_rounds),
            reader.positive("hyper_connection.epsilon", 0)};
}

void read_balanced_connections(Reader& reader, int layer, int hidden, LayerDescription& result) {
    read_norms(reader, layer, hidden, "ffn_norm", result);
    result.mixer_connection.form = read_balanced_streams(reader, in_layer(layer, "hc_attn", ""), hidden, true);
    result.feed_forward_connection.form = read_balanced_streams(reader, in_layer(layer, "hc_ffn", ""), hidden, true);
}

}  // namespace moe
