// The families with latent attention: DeepSeek V3 and V3.2, and GLM from 4.7-Flash on.
#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {
namespace {

void sketch_latent(Sketch& sketch) {
    const int64_t hidden = sketch.hidden;
    const int64_t heads = sketch.size_key("attention.head_count", sketch.size("num_attention_heads", max_count));
    const int64_t latent = sketch.size_key("attention.kv_lora_rank", sketch.size("kv_lora_rank", max_count));
    const int64_t turned = sketch.size_key("rope.dimension_count", sketch["qk_rope_head_dim"].integer(0, max_count));
    const int64_t plain = sketch.size("qk_nope_head_dim", max_count);
    const int64_t value = sketch.size_key("attention.value_length_mla", sketch.size("v_head_dim", max_count));
    const int64_t queries = heads * sketch.size_key("attention.key_length_mla", plain + turned);
    sketch.size_key("attention.key_length", latent + turned);
    sketch.size_key("attention.value_length", latent);
    if (sketch["q_lora_rank"].is_null()) {
        sketch.weights("attn_q", {queries, hidden}, "self_attn.q_proj");
    } else {
        const int64_t rank = sketch.size_key("attention.q_lora_rank", sketch.size("q_lora_rank"));
        sketch.weights("attn_q_a", {rank, hidden}, "self_attn.q_a_proj");
        sketch.weights("attn_q_a_norm", {rank}, "self_attn.q_a_layernorm");
        sketch.weights("attn_q_b", {queries, rank}, "self_attn.q_b_proj");
    }
    sketch.weights("attn_kv_a_mqa", {latent + turned, hidden}, "self_attn.kv_a_proj_with_mqa");
    sketch.weights("attn_kv_a_norm", {latent}, "self_attn.kv_a_layernorm");
    const auto part = [&](int64_t first, int64_t rows) {
        return Origin{
            "self_attn.kv_b_proj.weight", rows_of_each(heads, first, rows), {heads * (plain + value), latent}};
    };
    sketch.tensor("attn_k_b.weight", {heads, latent, plain}, {part(0, plain)}, transposed);
    sketch.tensor("attn_v_b.weight", {heads, value, latent}, {part(plain, value)});
    sketch.weights("attn_output", {hidden, heads * value}, "self_attn.o_proj");
}

/// For each layer, whether its indexer searches for itself.
std::vector<bool> read_searching_layers(const Sketch& sketch) {
    if (!sketch["indexer_types"].is_null()) {
        return sketch.layers_with("indexer_types", "full", {"shared"});
    }
    sketch["index_topk_pattern"].expect(sketch["index_topk_pattern"].is_null(), "a list under indexer_types instead");
    const int64_t period = sketch["index_topk_freq"].integer(1, max_count, 1);
    const int64_t offset = sketch["index_skip_topk_offset"].integer(0, max_count, 2);
    std::vector<bool> searches(sketch.layers);
    for (int64_t layer = 0; layer < sketch.layers; ++layer) {
        searches[layer] = std::max<int64_t>(layer - offset + 1, 0) % period == 0;
    }
    return searches;
}

void sketch_latent_indexer(Sketch& sketch, bool searches, int64_t pool) {
    const int64_t heads = sketch.size_key("attention.indexer.head_count", sketch.size("index_n_heads", max_count));
    const int64_t width = sketch.size_key("attention.indexer.key_length", sketch.size("index_head_dim", max_count));
    sketch.size_key("attention.indexer.top_k", sketch.size("index_topk"));
    const std::string stem = "self_attn.indexer.";
    if (!searches) {
        return sketch.pass_over(stem);
    }
    sketch.weights("indexer.attn_q_b", {heads * width, sketch.size("q_lora_rank")}, stem + "wq_b");
    sketch.weights("indexer.attn_k", {width, sketch.hidden}, stem + "wk");
    sketch.weights("indexer.k_norm", {width}, stem + "k_norm");
    sketch.tensor("indexer.k_norm.bias", {width}, {{stem + "k_norm.bias"}});
    sketch.weights("indexer.proj", {heads, sketch.hidden}, stem + "weights_proj", exact);
    if (pool > 1) {
        sketch.tensor("indexer_compressor_gate.weight", {width, sketch.hidden}, {{stem + "index_kpool_compress_gate"}},
                      exact);
        sketch.tensor("indexer_compressor_ape.weight", {pool, width}, {{stem + "index_kpool_compress_ape"}}, exact);
    }
}

int64_t count_dense_layers(const Sketch& sketch) {
    if (sketch["mlp_layer_types"].is_null()) {
        return sketch["first_k_dense_replace"].integer(0, sketch.layers);
    }
    const std::vector<bool> is_dense = sketch.layers_with("mlp_layer_types", "dense", {"sparse"});
    const auto first_routed = std::find(is_dense.begin(), is_dense.end(), false);
    sketch["mlp_layer_types"].expect(std::count(first_routed, is_dense.end(), true) == 0, "the dense layers first");
    return first_routed - is_dense.begin();
}

/// All but the mixers, which `mixer` adds. The layer after the last is the MTP head's, whose copies of the embedding
/// and the output matrix are left out.
void sketch_like_deepseek(Sketch& sketch, const std::function<void(int64_t layer)>& mixer) {
    constexpr uint32_t sigmoid = 2;
    sketch.require_one_of("scoring_func", {"sigmoid"});
    const int64_t dense_layers = sketch.size_key("leading_dense_block_count", count_dense_layers(sketch));
    const Experts experts = sketch_expert_sizes(sketch, sketch["n_routed_experts"], sketch["num_experts_per_tok"],
                                                sketch["moe_intermediate_size"]);
    const int64_t shared_width = sketch_biased_router(sketch, experts, sigmoid);
    const int64_t groups = sketch.size_key("expert_group_count", sketch.size("n_group", experts.count));
    sketch.size_key("expert_group_used_count", sketch.size("topk_group", groups));
    sketch.weights("output_norm", {sketch.hidden}, "norm");
    const auto draw = [&](int64_t layer) {
        mixer(layer);
        sketch_norms(sketch);
        if (layer < dense_layers) {
            return sketch_dense_network(sketch);
        }
        sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "mlp.gate", exact);
        sketch.tensor("exp_probs_b.bias", {experts.count}, {{"mlp.gate.e_score_correction_bias"}});
        sketch_experts(sketch, experts, "mlp.experts.");
        sketch_network(sketch, "_shexp", shared_width, "mlp.shared_experts.");
    };
    sketch.for_each_layer(draw);
    sketch.for_mtp_head(fmt::format("layers.{}.", sketch.layers), [&] {
        draw(sketch.layers);
        sketch.weights("nextn.eh_proj", {sketch.hidden, 2 * sketch.hidden}, "eh_proj");
        sketch.weights("nextn.enorm", {sketch.hidden}, "enorm");
        sketch.weights("nextn.hnorm", {sketch.hidden}, "hnorm");
        sketch.weights("nextn.shared_head_norm", {sketch.hidden}, "shared_head.norm");
    });
}

void sketch_kimi_delta(Sketch& sketch) {
    const int64_t hidden = sketch.hidden;
    const auto setting = [&](const char* published, const char* saved) {
        return sketch["linear_attn_config"][published].or_else(sketch[saved]);
    };
    const int64_t heads = sketch.size_key("attention.head_count", sketch.size("num_attention_heads", max_count));
    setting("num_heads", "linear_num_heads").integer(heads, heads);
    const int64_t width = sketch.size_key("kda.head_dim", setting("head_dim", "linear_head_dim").integer(1, max_count));
    const int64_t taps = sketch.size_key(
        "ssm.conv_kernel", setting("short_conv_kernel_size", "linear_conv_kernel_dim").integer(2, max_count));
    sketch.key("kda.gate_lower_bound", setting("gate_lower_bound", "linear_lower_bound").real(-100, -0.01F, -5));
    for (const std::string part : {"q", "k", "v"}) {
        sketch.weights("attn_" + part, {heads * width, hidden}, "self_attn." + part + "_proj");
        sketch.weights("ssm_conv1d_" + part, {heads * width, 1, taps}, "self_attn." + part + "_conv1d", exact);
    }
    for (const std::string part : {"f", "g"}) {
        sketch.weights("ssm_" + part + "_a", {width, hidden}, "self_attn." + part + "_a_proj");
        sketch.weights("ssm_" + part + "_b", {heads * width, width}, "self_attn." + part + "_b_proj");
    }
    sketch.weights("ssm_beta", {heads, hidden}, "self_attn.b_proj", exact);
    sketch.tensor("ssm_a", {heads}, {{"self_attn.A_log"}}, decay);
    sketch.tensor("ssm_dt.bias", {heads * width}, {{"self_attn.dt_bias"}});
    sketch.weights("ssm_norm", {width}, "self_attn.o_norm");
    sketch.weights("attn_output", {hidden, heads * width}, "self_attn.o_proj");
}

}  // namespace

void sketch_deepseek2(Sketch& sketch) {
    sketch.require("rope_interleave", true);
    sketch.size_key("attention.head_count_kv", 1);
    const RopeSettings rope(sketch);
    sketch.key("rope.freq_base", rope["rope_theta"].positive_real(1e4F));
    sketch_yarn(sketch, rope);
    if (const float multiplier = rope["mscale_all_dim"].real(0, 100, 0); rope.scales_by("yarn") && multiplier > 0) {
        rope["mscale"].expect(rope["mscale"].real(0, 100, 0) == multiplier, "the same as mscale_all_dim");
        sketch.key("rope.scaling.yarn_log_multiplier", 0.1F * multiplier);
    }
    const std::vector<bool> searches = read_searching_layers(sketch);
    if (sketch.architecture == "glm-dsa") {
        sketch.key("attention.indexer.types", searches);
    }
    sketch_like_deepseek(sketch, [&](int64_t layer) {
        sketch_latent(sketch);
        if (sketch.architecture != "deepseek2") {
            sketch_latent_indexer(sketch, layer == sketch.layers || searches[layer], 1);
        }
    });
}

void sketch_glm5_next(Sketch& sketch) {
    sketch.require("index_kpool_always_select_tail", true);
    sketch["qk_rope_head_dim"].integer(0, 0);
    const std::vector<bool> recurs = sketch.layers_with(
        "layer_types", "linear_attention", {"full_attention", "indexed_attention", "deepseek_sparse_attention"});
    const std::vector<bool> searches = read_searching_layers(sketch);
    const int64_t pool = sketch.size_key("attention.indexer.kpool", sketch["index_kpool"].integer(2, max_count));
    sketch.key("attention.indexer.kpool_select_tail", true);
    sketch.key("attention.indexer.types", searches);
    sketch.key("attention.layer_norm_epsilon", 1e-6F);
    sketch.key("swiglu_clamp_exp",
               std::vector(sketch.layers + (sketch.wants_mtp_head ? 1 : 0), sketch["swiglu_limit"].positive_real()));
    std::vector<int32_t> key_heads;
    sketch_like_deepseek(sketch, [&](int64_t layer) {
        const bool is_head = layer == sketch.layers;
        key_heads.push_back(!is_head && recurs[layer] ? 0 : 1);
        if (key_heads.back() == 0) {
            sketch_kimi_delta(sketch);
        } else {
            sketch_latent(sketch);
            sketch_latent_indexer(sketch, is_head || searches[layer], pool);
        }
        if (!is_head) {
            sketch_balanced_streams(sketch, "hc_attn");
            sketch_balanced_streams(sketch, "hc_ffn");
        }
    });
    sketch.key("attention.head_count_kv", key_heads);
}

}  // namespace moe::hub
