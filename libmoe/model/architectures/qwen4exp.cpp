// Qwen3.8-Flash-Next: Qwen3.5 with four residual streams, sparse attention, and a table of n-grams.
#include "core/error.h"
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

/// The tensors' names start with `stem`. The last connection only reads.
ConnectionDescription read_gated_streams(Reader& reader, const std::string& stem, int hidden, bool writes) {
    const int columns = residual_streams * hidden;
    const int rank = reader.count("hyper_connection.low_rank");
    GatedStreams streams = {
        reader.values(stem + "_norm.weight", columns), {}, reader.matrix(stem + "_up.weight", rank, columns), {}};
    if (const std::string merged = stem + "_down_inject.weight"; reader.has_tensor(merged)) {
        const MatrixSource both = reader.matrix(merged, columns, rank + residual_streams);
        streams.down = both.stretch(0, rank);
        streams.gains = both.stretch(rank, residual_streams);
    } else {
        streams.down = reader.matrix(stem + "_down.weight", columns, rank);
        streams.gains = writes ? reader.matrix(stem + "_inject.weight", columns, residual_streams) : MatrixSource();
    }
    return {nullptr, streams};
}

IndexerDescription read_block_indexer(Reader& reader, int layer, int hidden, const RopeDescription& rope) {
    const int block = reader.layer_count("attention.compress_ratios", layer, {}, max_pooled_tokens);
    const IndexerSizes sizes = read_indexer_sizes(reader, 2 * rope.pairs, block);
    IndexerDescription indexer = {sizes.picks, block, {block}};
    indexer.keys.values = reader.matrix(in_layer(layer, "indexer.k_proj"), hidden, sizes.width);
    indexer.keys.norm = reader.vector(in_layer(layer, "indexer.k_norm"), sizes.width);
    indexer.keys.rope = rope;
    indexer.queries = reader.matrix(in_layer(layer, "indexer.q_proj"), hidden, sizes.heads * sizes.width);
    indexer.query_norm = reader.vector(in_layer(layer, "indexer.q_norm"), sizes.width);
    return indexer;
}

void read_ngram_table(Reader& reader, int vocabulary, NgramDescription& ngrams) {
    constexpr int max_heads_of_a_length = 64;
    const int tokens = reader.count("ple.ngram_size", {}, 2, max_convolution_taps - 1);
    const int heads = (tokens - 1) * reader.count("ple.heads_per_ngram", {}, 1, max_heads_of_a_length);
    const int width = reader.count("embedding_length_per_layer_input", {}, 1, NgramDescription::max_row_width);
    ngrams.table = reader.table("per_layer_token_embd.weight", width);
    ngrams.table_scale = reader.optional_vector("per_layer_token_embd.scale", 1);
    ngrams.multipliers = reader.integers("ple.layer_multipliers", tokens);
    ngrams.first_rows = reader.integers("ple.head_offsets", heads);
    ngrams.head_rows = reader.integers("ple.head_vocab_sizes", heads);
    ngrams.end_token = reader.count("ple.eos_token_id", {}, 0, vocabulary - 1);
    for (int head = 0; head < heads; ++head) {
        const int64_t first = ngrams.first_rows[head];
        if (const int64_t rows = ngrams.head_rows[head];
            first < 0 || rows < 1 || rows > ngrams.table->shape[1] - first) {
            throw bad_input("n-gram head {} has {} rows from row {} on; tensor {} has {}", head, rows, first,
                            ngrams.table->name, ngrams.table->shape[1]);
        }
    }
}

NgramDescription read_ngrams(Reader& reader, int layer, Description& model) {
    NgramDescription ngrams;
    read_ngram_table(reader, model.vocabulary, ngrams);
    const int channels = residual_streams * model.hidden;
    const int columns = ngrams.heads() * static_cast<int>(ngrams.table->shape[0]);
    ngrams.carried = model.carry(columns);
    ngrams.key = reader.matrix(in_layer(layer, "ple_key"), columns, channels);
    ngrams.value = reader.matrix(in_layer(layer, "ple_value"), columns, model.hidden);
    ngrams.key_norm = reader.values(in_layer(layer, "ple_norm_key"), channels);
    ngrams.query_norm = reader.values(in_layer(layer, "ple_norm_query"), channels);
    ngrams.convolution_norm = reader.values(in_layer(layer, "ple_norm_conv"), channels);
    ngrams.taps = reader.count("ple.conv_kernel", {}, 2, (max_convolution_taps - 1) / ngrams.tokens() + 1);
    ngrams.convolution = reader.vector(in_layer(layer, "ple_conv1d"), ngrams.taps, channels);
    return ngrams;
}

}  // namespace

Description describe_qwen4exp(Reader& reader) {
    Description model = read_frame(reader, Ending::own);
    model.streams = read_stream_count(reader);
    model.feeds_streams = true;
    const std::string ending =
        reader.reads_mtp_head() ? in_layer(reader.first_layer(), "nextn.hc_head", "") : "output_hc";
    model.output_connection = read_gated_streams(reader, ending, model.hidden, false);
    const int64_t ngram_layer = reader.has_key("ple.layers") ? reader.integers("ple.layers", 1).front() : -1;
    for (int index = reader.first_layer(); index < std::ssize(model.layers); ++index) {
        LayerDescription& layer = model.layers[index];
        if (index == ngram_layer) {
            layer.ngrams = read_ngrams(reader, index, model);
        }
        layer.mixer_connection = read_gated_streams(reader, in_layer(index, "hc_attn", ""), model.hidden, true);
        layer.feed_forward_connection = read_gated_streams(reader, in_layer(index, "hc_ffn", ""), model.hidden, true);
        read_qwen35_blocks(reader, index, model.hidden, layer);
        if (auto* attention = std::get_if<AttentionDescription>(&layer.mixer)) {
            attention->indexer = read_block_indexer(reader, index, model.hidden, attention->rope);
        } else {
            std::get<DeltaDescription>(layer.mixer).activation = Activation::sigmoid;
        }
    }
    return model;
}

}  // namespace moe
