#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {
namespace {

constexpr int32_t indexed_ratio = 4;

/// The publisher lists a ratio for each layer, and transformers saves a type.
std::vector<int32_t> read_ratios(const Sketch& sketch) {
    std::vector<int32_t> ratios;
    const bool has_types = sketch["compress_ratios"].is_null();
    for (const Field& entry : sketch.per_layer(has_types ? "layer_types" : "compress_ratios")) {
        const bool has_none = has_types && entry.string() == "sliding_attention";
        const Field ratio = has_types ? sketch["compress_rates"][entry.string()] : entry;
        ratios.push_back(has_none ? 0 : static_cast<int32_t>(ratio.integer(0, max_count)));
        const bool is_indexed = has_types && entry.string() == "compressed_sparse_attention";
        ratio.expect(!has_types || is_indexed == (ratios.back() == indexed_ratio), "4 for sparse attention alone");
    }
    return ratios;
}

int64_t count_hash_layers(const Sketch& sketch) {
    if (sketch["mlp_layer_types"].is_null()) {
        return sketch["num_hash_layers"].integer(0, sketch.layers);
    }
    const std::vector<bool> hashes = sketch.layers_with("mlp_layer_types", "hash_moe", {"moe"});
    return std::find(hashes.begin(), hashes.end(), false) - hashes.begin();
}

void sketch_compressor(Sketch& sketch, const std::string& name, const std::string& stem, int64_t width, int64_t ratio) {
    const int64_t rows = ratio == indexed_ratio ? 2 * width : width;
    sketch.weights(name + "_compressor_kv", {rows, sketch.hidden}, stem + "compressor.wkv");
    sketch.weights(name + "_compressor_gate", {rows, sketch.hidden}, stem + "compressor.wgate");
    sketch.tensor(name + "_compressor_ape.weight", {ratio, rows}, {{stem + "compressor.ape"}}, exact);
    sketch.weights(name + "_compressor_norm", {width}, stem + "compressor.norm");
}

void sketch_compressed_attention(Sketch& sketch, const Heads& heads, int64_t ratio) {
    const int64_t hidden = sketch.hidden;
    const int64_t rank = sketch.size_key("attention.q_lora_rank", sketch.size("q_lora_rank"));
    const int64_t groups = sketch.size_key("attention.output_group_count", sketch.size("o_groups", heads.queries));
    const int64_t outputs = groups * sketch.size_key("attention.output_lora_rank", sketch.size("o_lora_rank"));
    const int64_t index_heads =
        sketch.size_key("attention.indexer.head_count", sketch.size("index_n_heads", max_count));
    const int64_t index_width =
        sketch.size_key("attention.indexer.key_length", sketch.size("index_head_dim", max_count));
    sketch.size_key("attention.indexer.top_k", sketch.size("index_topk"));
    sketch.weights("attn_q_a", {rank, hidden}, "attn.wq_a");
    sketch.weights("attn_q_a_norm", {rank}, "attn.q_norm");
    sketch.weights("attn_q_b", {heads.queries * heads.width, rank}, "attn.wq_b");
    sketch.weights("attn_kv", {heads.width, hidden}, "attn.wkv");
    sketch.tensor("attn_kv_a_norm.weight", {heads.width}, {{"attn.kv_norm.weight"}, {"attn.norm.weight"}});
    sketch.tensor("attn_sinks.weight", {heads.queries}, {{"attn.attn_sink"}});
    sketch.weights("attn_output_a", {outputs, heads.queries * heads.width / groups}, "attn.wo_a");
    sketch.weights("attn_output_b", {hidden, outputs}, "attn.wo_b");
    if (ratio > 0) {
        sketch_compressor(sketch, "attn", "attn.", heads.width, ratio);
    }
    if (ratio == indexed_ratio) {
        sketch_compressor(sketch, "indexer", "attn.indexer.", index_width, ratio);
        sketch.weights("indexer.attn_q_b", {index_heads * index_width, rank}, "attn.indexer.wq_b");
        sketch.weights("indexer.proj", {index_heads, hidden}, "attn.indexer.weights_proj", exact);
    }
}

void sketch_v4_experts(Sketch& sketch, bool hashes) {
    constexpr uint32_t sqrt_softplus = 4;
    const Experts experts = sketch_expert_sizes(sketch, sketch["n_routed_experts"], sketch["num_experts_per_tok"],
                                                sketch["moe_intermediate_size"]);
    const bool is_fp4 =
        sketch["expert_dtype"].or_else(sketch["quantization_config"]["expert_dtype"]).string("") == "fp4";
    sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "ffn.gate", exact);
    if (hashes) {
        sketch.tensor("ffn_gate_tid2eid.weight", {sketch.vocabulary, experts.used}, {{"ffn.gate.tid2eid"}}, integers);
    } else {
        sketch.tensor("exp_probs_b.bias", {experts.count}, {{"ffn.gate.bias"}});
    }
    sketch.pass_over("ffn.gate.bias");
    sketch_experts(sketch, experts, "ffn.experts.", numbered_names, is_fp4 ? mxfp4 : rounded);
    sketch_network(sketch, "_shexp", sketch_biased_router(sketch, experts, sqrt_softplus), "ffn.shared_experts.",
                   numbered_names);
}

}  // namespace

void sketch_deepseek4(Sketch& sketch) {
    sketch.require_one_of("scoring_func", {"sqrtsoftplus"});
    sketch.require("norm_topk_prob", true);
    const Heads heads = sketch_heads(sketch);
    const std::vector<int32_t> ratios = read_ratios(sketch);
    const int64_t hash_layers = sketch.size_key("hash_layer_count", count_hash_layers(sketch));
    const RopeSettings rope(sketch, "compress");
    const Field turned = sketch["qk_rope_head_dim"];
    sketch.size_key("rope.dimension_count",
                    turned.is_null() ? rope.turned(heads.width, 0.125F) : turned.integer(2, heads.width));
    sketch.key("rope.freq_base", sketch["rope_theta"].positive_real());
    sketch.key("attention.compress_rope_freq_base", sketch["compress_rope_theta"].positive_real());
    sketch_yarn(sketch, rope);
    sketch.key("attention.compress_ratios", ratios);
    sketch.size_key("attention.sliding_window", sketch.size("sliding_window"));
    sketch.key("swiglu_clamp_exp", std::vector(sketch.layers, sketch["swiglu_limit"].positive_real()));
    sketch.weights("output_norm", {sketch.hidden}, "norm");
    sketch_balanced_streams(sketch, "output_hc");
    sketch.for_each_layer([&](int64_t layer) {
        sketch_compressed_attention(sketch, heads, ratios[layer]);
        for (const std::string block : {"attn", "ffn"}) {
            sketch.weights(block + "_norm", {sketch.hidden}, block + "_norm");
            sketch_balanced_streams(sketch, "hc_" + block);
        }
        sketch_v4_experts(sketch, layer < hash_layers);
    });
}

}  // namespace moe::hub
