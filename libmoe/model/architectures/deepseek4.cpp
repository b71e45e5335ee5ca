// DeepSeek V4: four residual streams, attention to a window and to compressed rows, and first layers whose experts
// follow from the token alone.
#include "libmoe/model/architectures/latent.h"

namespace moe {
namespace {

/// Groups of this size overlap, and an indexer picks among their rows.
constexpr int sparse_group = 4;

CompressorDescription read_compressor(Reader& reader, const std::string& stem, int hidden, int width, int group,
                                      RopeDescription rope) {
    const int rows = group == sparse_group ? 2 * width : width;
    rope.first_column = width - 2 * rope.pairs;
    return {.group = group,
            .overlaps = group == sparse_group,
            .values = reader.matrix(stem + "_kv.weight", hidden, rows),
            .gates = reader.matrix(stem + "_gate.weight", hidden, rows),
            .biases = reader.vector(stem + "_ape.weight", rows, group),
            .norm = reader.vector(stem + "_norm.weight", width),
            .rope = rope};
}

IndexerDescription read_row_indexer(Reader& reader, int layer, int hidden, const CompressedDescription& mixer) {
    const IndexerSizes sizes = read_indexer_sizes(reader, 2 * mixer.rope.pairs, 1);
    return {
        .picks = sizes.picks,
        .keys = read_compressor(reader, in_layer(layer, "indexer_compressor", ""), hidden, sizes.width, sparse_group,
                                mixer.rope),
        .queries = reader.matrix(in_layer(layer, "indexer.attn_q_b"), mixer.query_down.rows, sizes.heads * sizes.width),
        .head_weights = reader.matrix(in_layer(layer, "indexer.proj"), hidden, sizes.heads)};
}

CompressedDescription read_compressed(Reader& reader, int layer, int hidden) {
    constexpr int max_window = 4096;
    CompressedDescription mixer;
    const int heads = mixer.heads = reader.layer_count("attention.head_count", layer, {}, max_heads);
    const int width = reader.count("attention.key_length", {}, 2, max_row_value_width);
    const int turned = reader.count("rope.dimension_count", {}, 2, width) / 2 * 2;
    const bool compresses = reader.layer_number("attention.compress_ratios", layer) != 0;
    mixer.window = reader.count("attention.sliding_window", {}, 1, max_window);
    mixer.rope = compresses
                     ? scaled_rope(reader, turned, {.adjacent = true, .base_key = "attention.compress_rope_freq_base"})
                     : plain_rope(turned, reader.positive("rope.freq_base", 10000), true);
    mixer.rope.amplitude = 1;
    mixer.rope.first_column = width - turned;

    const int rank = reader.count("attention.q_lora_rank");
    mixer.query_down = reader.matrix(in_layer(layer, "attn_q_a"), hidden, rank);
    mixer.query_norm = reader.vector(in_layer(layer, "attn_q_a_norm"), rank);
    mixer.queries = reader.matrix(in_layer(layer, "attn_q_b"), rank, heads * width);
    mixer.row = reader.matrix(in_layer(layer, "attn_kv"), hidden, width);
    mixer.row_norm = reader.vector(in_layer(layer, "attn_kv_a_norm"), width);
    mixer.sinks = reader.vector(in_layer(layer, "attn_sinks"), heads);

    const int groups = reader.divisor("attention.output_group_count", {}, heads, "query heads");
    const int rows = groups * reader.panels("attention.output_lora_rank", Reader::largest_count / groups);
    mixer.output_groups = reader.matrix(in_layer(layer, "attn_output_a"), heads / groups * width, rows);
    mixer.output = reader.matrix(in_layer(layer, "attn_output_b"), rows, hidden);
    if (compresses) {
        const int group = reader.layer_count("attention.compress_ratios", layer, {}, max_pooled_tokens);
        mixer.compressor =
            read_compressor(reader, in_layer(layer, "attn_compressor", ""), hidden, width, group, mixer.rope);
        mixer.indexer =
            group == sparse_group ? std::optional(read_row_indexer(reader, layer, hidden, mixer)) : std::nullopt;
    }
    return mixer;
}

}  // namespace

Description describe_deepseek4(Reader& reader) {
    Description model = read_frame(reader);
    model.streams = read_stream_count(reader);
    model.feeds_streams = true;
    if (!reader.reads_mtp_head()) {
        model.output_connection.form = read_balanced_streams(reader, "output_hc", model.hidden, false);
    }
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        read_balanced_connections(reader, index, model.hidden, layer);
        layer.mixer = read_compressed(reader, index, model.hidden);
        read_feed_forward(reader, index, model.hidden, layer);
        read_activation_limits(reader, index, Activation::limited_gate, layer);
        if (!layer.routed) {
            continue;
        }
        RoutedDescription& routed = *layer.routed;
        if (index < reader.count("hash_layer_count", 0, 0)) {
            routed.given =
                reader.integer_table(in_layer(index, "ffn_gate_tid2eid"), routed.experts_used, model.vocabulary);
            routed.carried = model.carry(routed.experts_used);
        }
        read_biased_routing(reader, index, routed, Routing::Kind::sqrt_softplus);
        reader.pass_over(in_layer(index, "exp_probs_b_vl", ""));  // for the tokens of images
    }
    return model;
}

}  // namespace moe
