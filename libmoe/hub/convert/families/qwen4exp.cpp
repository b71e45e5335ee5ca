#include "core/host_device.h"
#include "libmoe/hub/convert/families/qwen_hybrid.h"

namespace moe::hub {
namespace {

constexpr int64_t qwen_streams = 4;

void sketch_gated_streams(Sketch& sketch, const std::string& name, const std::string& stem) {
    const int64_t columns = qwen_streams * sketch.hidden;
    const int64_t rank = sketch.size_key("hyper_connection.low_rank", sketch.size("hc_lowrank"));
    sketch.weights(name + "_norm", {columns}, stem + ".hc_norm", plus_one);
    sketch.weights(name + "_down", {rank, columns}, stem + ".input_mix_weight_down");
    sketch.weights(name + "_up", {columns, rank}, stem + ".input_mix_weight_up");
    if (name != "output_hc") {
        sketch.weights(name + "_inject", {qwen_streams, columns}, stem + ".block_inject_weight");
    }
}

void sketch_block_indexer(Sketch& sketch) {
    const int64_t heads = sketch.size_key("attention.indexer.head_count", sketch.size("indexer_n_heads", max_count));
    const int64_t width = sketch.size_key("attention.indexer.key_length", sketch.size("indexer_head_dim", max_count));
    sketch.size_key("attention.indexer.top_k", sketch.size("indexer_budget"));
    const auto part = [&](int64_t first, int64_t rows) {
        return Origin{"self_attn.indexer.index_qk_proj.weight",
                      rows_of_each(1, first, rows),
                      {(heads + 1) * width, sketch.hidden}};
    };
    sketch.tensor("indexer.q_proj.weight", {heads * width, sketch.hidden}, {part(0, heads * width)});
    sketch.tensor("indexer.k_proj.weight", {width, sketch.hidden}, {part(heads * width, width)});
    sketch.weights("indexer.q_norm", {width}, "self_attn.indexer.q_layernorm", plus_one);
    sketch.weights("indexer.k_norm", {width}, "self_attn.indexer.k_layernorm", plus_one);
}

uint64_t prime_from(uint64_t number) {
    for (uint64_t divisor = 2; divisor * divisor <= number; ++divisor) {
        if (number % divisor == 0) {
            ++number;
            divisor = 1;
        }
    }
    return number;
}

/// The heads' sizes are the primes from a base on. Returns the width of all heads together.
int64_t sketch_ngram_table(Sketch& sketch) {
    constexpr int64_t max_tokens = 8;
    constexpr int64_t max_heads = 64;
    const int64_t tokens = sketch.size_key("ple.ngram_size", sketch["ngram_size"].integer(2, max_tokens));
    const int64_t heads =
        (tokens - 1) * sketch.size_key("ple.heads_per_ngram", sketch.size("heads_per_ngram", max_heads));
    const int64_t columns = sketch["ple_embed_dim"].integer(heads, max_width, sketch.hidden);
    const int64_t width = sketch.size_key("embedding_length_per_layer_input", columns / heads);
    std::vector<uint64_t> firsts = {0};
    std::vector<uint64_t> sizes;
    while (std::ssize(sizes) < heads) {
        sizes.push_back(
            prime_from(sizes.empty() ? sketch["ngram_vocab_size_base"].integer(2, 1 << 26) : sizes.back() + 1));
        firsts.push_back(firsts.back() + sizes.back());
    }
    const int64_t rows =
        round_up<int64_t>(firsts.back(), sketch["make_ngram_vocab_size_divisible_by"].integer(1, max_width, 128));
    firsts.pop_back();
    const std::string stem = "ple.ple_embedding.";
    sketch.key("ple.layer_multipliers", std::vector<uint64_t>(tokens, 1), stem + "layer_multipliers");
    sketch.key("ple.head_offsets", firsts, stem + "ngram_heads_offsets");
    sketch.key("ple.head_vocab_sizes", sizes, stem + "ngram_heads_vocab_sizes");
    const int64_t shards = sketch["split_ngram_parts"].integer(1, max_count, 512);
    sketch.tensor(
        "/per_layer_token_embd.weight", {rows, width},
        {{stem + "ngram_embedding.shard_{}.weight", as_stored, {}, shards}, {stem + "ngram_embedding.weight"}});
    return heads * width;
}

void sketch_ngrams(Sketch& sketch, int64_t layer) {
    const Field end = sketch["eos_token_id"];
    const Field first_end = end.is_array() && !end.items().empty() ? end.items().front() : end;
    sketch.key("ple.layers", std::vector{static_cast<int32_t>(layer)});
    sketch.size_key("ple.eos_token_id", first_end.integer(0, sketch.vocabulary - 1));
    const int64_t columns = sketch_ngram_table(sketch);
    const int64_t channels = qwen_streams * sketch.hidden;
    const int64_t taps = sketch.size_key("ple.conv_kernel", sketch.size("ple_conv_kernel_size", max_count));
    sketch.weights("ple_key", {channels, columns}, "ple.key_proj");
    sketch.weights("ple_value", {sketch.hidden, columns}, "ple.value_proj");
    for (const std::string norm : {"norm_key", "norm_query", "norm_conv"}) {
        sketch.weights("ple_" + norm, {channels}, "ple." + norm, plus_one);
    }
    sketch.tensor("ple_conv1d.weight", {channels, taps}, {{"ple.conv1d.weight", as_stored, {channels, 1, taps}}},
                  exact);
}

}  // namespace

void sketch_qwen4exp(Sketch& sketch) {
    sketch["output_gate_type"].expect(sketch["output_gate_type"].string("") == "sigmoid", "\"sigmoid\"");
    sketch.size_key("hyper_connection.count", sketch["hc_count"].integer(qwen_streams, qwen_streams));
    sketch_gated_streams(sketch, "output_hc", "hyper_connection_mixer");
    int64_t ngram_layer = -1;
    sketch["ple_layer_ids"].for_each([&](const Field& number) {
        number.expect(ngram_layer < 0, "only one layer with n-grams");
        ngram_layer = number.integer(1, sketch.layers) - 1;
    });
    std::vector<int32_t> ratios;
    sketch_hybrid_layers(sketch, [&](int64_t layer, bool attends) {
        ratios.push_back(attends ? static_cast<int32_t>(sketch.size("indexer_compress_ratio", max_count)) : 0);
        if (attends) {
            sketch_block_indexer(sketch);
        }
        if (layer == ngram_layer) {
            sketch_ngrams(sketch, layer);
        }
        sketch_gated_streams(sketch, "hc_attn", "attn_hyper_connection");
        sketch_gated_streams(sketch, "hc_ffn", "mlp_hyper_connection");
    });
    sketch.key("attention.compress_ratios", ratios);
}

}  // namespace moe::hub
