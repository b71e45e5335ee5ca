#include "libmoe/hub/convert/families/parts.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace moe::hub {

Heads sketch_heads(Sketch& sketch) {
    const int64_t heads = sketch.size_key("attention.head_count", sketch.size("num_attention_heads", max_count));
    const Field key_heads = sketch["num_key_value_heads"].or_else(sketch["num_attention_groups"]);
    const int64_t keys = sketch.size_key("attention.head_count_kv", key_heads.integer(1, heads, heads));
    key_heads.expect(heads % keys == 0, fmt::format("a divisor of the {} attention heads", heads));
    const int64_t width = sketch["head_dim"].integer(1, max_width / heads, sketch.hidden / heads);
    if (width == 0 || width % 2 != 0) {
        throw bad_input("config.json gives heads of size {}, expected a positive even number", width);
    }
    sketch.size_key("attention.key_length", width);
    sketch.size_key("attention.value_length", width);
    return {heads, keys, width};
}

void require_whole_context(const Sketch& sketch) {
    if (!sketch["sliding_window"].is_null() && sketch["use_sliding_window"].boolean(true) &&
        sketch["sliding_window"].positive_real() < sketch["max_position_embeddings"].positive_real()) {
        sketch["sliding_window"].reject("attention over the whole context");
    }
}

RopeSettings::RopeSettings(const Sketch& sketch, std::string_view kind)
    : sketch_(sketch),
      own_(sketch["rope_parameters"][kind].or_else(sketch["rope_scaling"].or_else(sketch["rope_parameters"]))) {}

int64_t RopeSettings::turned(int64_t head_width, float usual_share) const {
    const Field factor = (*this)["partial_rotary_factor"];
    const double share = factor.positive_real(usual_share);
    factor.expect(usual_share != 1 || share == 1, "1");
    const auto values = static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(head_width));
    factor.expect(share <= 1 && values > 0 && values % 2 == 0,
                  fmt::format("a share of the {} dimensions of a head that makes whole pairs", head_width));
    return values;
}

void sketch_rope(Sketch& sketch, int64_t head_width, float usual_base, float usual_share) {
    const RopeSettings rope(sketch);
    const float base = rope["rope_theta"].positive_real(usual_base);
    sketch.size_key("rope.dimension_count", rope.turned(head_width, usual_share));
    sketch.key("rope.freq_base", base);
    if (rope.scales_by("llama3") && sketch.architecture == "llama") {
        sketch.rope_divisors = llama3_rope_divisors(rope, base, head_width);
    } else {
        rope.scaling().expect(rope.scales_by("default"), "no scaling, or \"llama3\" in a Llama model");
    }
}

/// Llama 3.1 slows by `factor` the pairs that turn few times within the original context, keeps those that turn many
/// times, and blends the two in between.
std::vector<float> llama3_rope_divisors(const RopeSettings& rope, double base, int64_t turned) {
    const double factor = rope["factor"].positive_real();
    const double few_turns = rope["low_freq_factor"].positive_real();
    const double many_turns = rope["high_freq_factor"].positive_real();
    const double original_context = rope["original_max_position_embeddings"].positive_real();
    if (many_turns <= few_turns) {
        rope["high_freq_factor"].reject("more than low_freq_factor");
    }
    std::vector<float> divisors;
    for (int64_t pair = 0; pair < turned / 2; ++pair) {
        const double turns = original_context * std::pow(base, -2.0 * pair / turned) / (2 * std::numbers::pi);
        const double kept = std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0);
        divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
    }
    return divisors;
}

void sketch_yarn(Sketch& sketch, const RopeSettings& rope) {
    if (!rope.scales_by("yarn")) {
        rope.scaling().expect(rope.scales_by("default"), "no scaling, or \"yarn\"");
        return;
    }
    rope["truncate"].expect(rope["truncate"].boolean(true), "true");
    sketch.key("rope.scaling.type", std::string("yarn"));
    sketch.key("rope.scaling.factor", rope["factor"].positive_real());
    sketch.size_key("rope.scaling.original_context_length",
                    rope["original_max_position_embeddings"].integer(1, INT32_MAX));
    sketch.key("rope.scaling.yarn_beta_fast", rope["beta_fast"].positive_real(32));
    sketch.key("rope.scaling.yarn_beta_slow", rope["beta_slow"].positive_real(1));
}

void sketch_attention(Sketch& sketch, const Heads& heads, const AttentionForm& form) {
    const int64_t queries = heads.queries * heads.width;
    const Shape keys = {heads.keys * heads.width, sketch.hidden};
    sketch.tensor("attn_q.weight", {form.rows_a_query * queries, sketch.hidden},
                  {{"self_attn.q_proj.weight", form.order}});
    sketch.tensor("attn_k.weight", keys, {{"self_attn.k_proj.weight", form.order}});
    if (form.has_values) {
        sketch.weights("attn_v", keys, "self_attn.v_proj");
    }
    sketch.weights("attn_output", {sketch.hidden, queries}, "self_attn.o_proj");
    if (form.norms) {
        sketch.weights("attn_q_norm", {heads.width}, "self_attn.q_norm", *form.norms);
        sketch.weights("attn_k_norm", {heads.width}, "self_attn.k_norm", *form.norms);
    }
}

void sketch_norms(Sketch& sketch, const std::string& second_name, Treatment treatment) {
    sketch.weights("attn_norm", {sketch.hidden}, "input_layernorm", treatment);
    sketch.weights(second_name, {sketch.hidden}, "post_attention_layernorm", treatment);
}

void sketch_network(Sketch& sketch, const std::string& ending, int64_t width, const std::string& stem,
                    const NetworkNames& names) {
    sketch.weights("ffn_gate" + ending, {width, sketch.hidden}, stem + names[0]);
    sketch.weights("ffn_up" + ending, {width, sketch.hidden}, stem + names[1]);
    sketch.weights("ffn_down" + ending, {sketch.hidden, width}, stem + names[2]);
}

void sketch_dense_network(Sketch& sketch) {
    sketch_network(sketch, "", sketch.size_key("feed_forward_length", sketch.size("intermediate_size")), "mlp.");
}

Experts sketch_expert_sizes(Sketch& sketch, const Field& count, const Field& used, const Field& width) {
    const int64_t experts = sketch.size_key("expert_count", count.integer(1, max_count));
    return {experts, sketch.size_key("expert_used_count", used.integer(1, experts)),
            sketch.size_key("feed_forward_length",
                            sketch.size_key("expert_feed_forward_length", width.integer(1, max_width)))};
}

Experts sketch_softmax_experts(Sketch& sketch, std::string_view width_setting, bool usually_normalised) {
    sketch.require("norm_topk_prob", true, usually_normalised);
    sketch["decoder_sparse_step"].expect(sketch["decoder_sparse_step"].integer(1, max_count, 1) == 1,
                                         "1: experts in every layer");
    const Field dense_layers = sketch["mlp_only_layers"];
    dense_layers.expect(dense_layers.is_null() || dense_layers.items().empty(), "none: experts in every layer");
    return sketch_expert_sizes(sketch, sketch["num_local_experts"].or_else(sketch["num_experts"]),
                               sketch["num_experts_per_tok"], sketch[width_setting]);
}

void sketch_experts(Sketch& sketch, const Experts& experts, const std::string& stem, const NetworkNames& names,
                    Treatment treatment) {
    const auto [count, used, width] = experts;
    const auto each = [&](int matrix) { return Origin{stem + "{}." + names[matrix] + ".weight"}; };
    const auto half = [&](int matrix) {
        return Origin{stem + "gate_up_proj",
                      rows_of_each(experts.count, matrix * experts.width, experts.width),
                      {experts.count, 2 * experts.width, sketch.hidden}};
    };
    sketch.tensor("ffn_gate_exps.weight", {count, width, sketch.hidden}, {each(0), half(0)}, treatment);
    sketch.tensor("ffn_up_exps.weight", {count, width, sketch.hidden}, {each(1), half(1)}, treatment);
    sketch.tensor("ffn_down_exps.weight", {count, sketch.hidden, width}, {each(2), {stem + "down_proj"}}, treatment);
}

int64_t sketch_biased_router(Sketch& sketch, const Experts& experts, uint32_t gating_function) {
    sketch.key("expert_gating_func", gating_function);
    sketch.key("expert_weights_scale", sketch["routed_scaling_factor"].positive_real());
    sketch.key("expert_weights_norm", sketch["norm_topk_prob"].boolean(true));
    return experts.width *
           sketch.size_key("expert_shared_count", sketch.size("n_shared_experts", max_width / experts.width));
}

void sketch_balanced_streams(Sketch& sketch, const std::string& name) {
    const int64_t streams = sketch.size_key("hyper_connection.count", sketch["hc_mult"].integer(4, 4, 4));
    sketch.size_key("hyper_connection.sinkhorn_iterations", sketch["hc_sinkhorn_iters"].integer(1, max_count, 20));
    sketch.key("hyper_connection.epsilon", sketch["hc_eps"].positive_real(1e-6F));
    const bool writes = name != "output_hc";
    const int64_t gates = writes ? (2 + streams) * streams : streams;
    for (const auto& [part, shape] : {std::pair<std::string, Shape>("_fn", {gates, streams * sketch.hidden}),
                                      {"_base", {gates}},
                                      {"_scale", {writes ? 3 : 1}}}) {
        sketch.tensor(name + part + ".weight", shape,
                      writes ? std::vector<Origin>{{name + part}}
                             : std::vector<Origin>{{"hc_head" + part}, {"hc_head.hc" + part}},
                      exact);
    }
}

}  // namespace moe::hub
