#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {
namespace {

/// The publisher lists a base and a share for each layer, and transformers saves them for each kind of layer.
float read_step_base(const Sketch& sketch, const std::vector<bool>& has_window, bool of_window) {
    const RopeSettings rope(sketch, of_window ? "sliding_attention" : "full_attention");
    const auto layer = std::find(has_window.begin(), has_window.end(), of_window) - has_window.begin();
    const auto setting = [&](const Field& own, const char* list) {
        return sketch[list].is_array() && layer < sketch.layers ? sketch.per_layer(list)[layer] : own;
    };
    const Field share = setting(rope["partial_rotary_factor"], "partial_rotary_factors");
    share.expect(layer == sketch.layers || share.positive_real(1) == (of_window ? 1 : 0.5F), of_window ? "1" : "0.5");
    return layer == sketch.layers ? 1e4F : setting(rope["rope_theta"], "rope_theta").positive_real(1e4F);
}

void sketch_step_rope(Sketch& sketch, const std::vector<bool>& has_window, int64_t head_width) {
    const float base = read_step_base(sketch, has_window, false);
    sketch.key("rope.freq_base", base);
    sketch.key("rope.freq_base_swa", read_step_base(sketch, has_window, true));
    const RopeSettings rope(sketch, "full_attention");
    if (rope.scales_by("llama3")) {
        sketch.rope_divisors = llama3_rope_divisors(rope, base, head_width / 2);
        sketch.rope_divisors.resize(head_width / 2, 1);
    } else {
        rope.scaling().expect(rope.scales_by("default"), "no scaling, or \"llama3\"");
    }
}

std::vector<bool> read_routed_layers(const Sketch& sketch) {
    const Field listed = sketch["moe_layers_enum"];
    if (listed.is_null()) {
        return sketch.layers_with("mlp_layer_types", "sparse", {"dense"});
    }
    std::vector<bool> routes(2 * max_count);
    const Field numbers = listed.is_string() ? Field::parse("[" + listed.string() + "]", listed.path()) : listed;
    numbers.for_each([&](const Field& layer) { routes[layer.integer(0, std::ssize(routes) - 1)] = true; });
    return routes;
}

void sketch_step_experts(Sketch& sketch) {
    constexpr uint32_t sigmoid = 2;
    const auto [count, used, width] = sketch_expert_sizes(
        sketch, sketch["moe_num_experts"].or_else(sketch["n_routed_experts"]),
        sketch["moe_top_k"].or_else(sketch["num_experts_per_tok"]), sketch["moe_intermediate_size"]);
    sketch.key("expert_gating_func", sigmoid);
    sketch.key("expert_weights_scale", sketch["moe_router_scaling_factor"].positive_real(1));
    sketch.key("expert_weights_norm", sketch["norm_expert_weight"].boolean(true));
    sketch.weights("ffn_gate_inp", {count, sketch.hidden}, "moe.gate", exact);
    sketch.tensor("exp_probs_b.bias", {count}, {{"moe.router_bias"}});
    sketch.weights("ffn_gate_exps", {count, width, sketch.hidden}, "moe.gate_proj");
    sketch.weights("ffn_up_exps", {count, width, sketch.hidden}, "moe.up_proj");
    sketch.weights("ffn_down_exps", {count, sketch.hidden, width}, "moe.down_proj");
    const int64_t shared = sketch["share_expert_dim"].or_else(sketch["share_expert_dims"]).integer(1, max_width);
    sketch_network(sketch, "_shexp", sketch.size_key("expert_shared_feed_forward_length", shared), "share_expert.");
}

void sketch_limits(Sketch& sketch, const char* key, const char* setting) {
    std::vector<float> limits;
    for (const Field& limit : sketch[setting].is_null() ? std::vector<Field>() : sketch.per_layer(setting)) {
        limits.push_back(limit.real(0, max_width, 0));
    }
    limits.resize(sketch.layers);
    sketch.key(key, limits);
}

}  // namespace

void sketch_step35(Sketch& sketch) {
    const std::vector<bool> has_window = sketch.layers_with("layer_types", "sliding_attention", {"full_attention"});
    const std::vector<bool> routes = read_routed_layers(sketch);
    const Heads global = sketch_heads(sketch);
    const Field other = sketch["attention_other_setting"];
    const Heads local = {other["num_attention_heads"]
                             .or_else(sketch["num_sliding_attention_heads"])
                             .integer(1, max_count, global.queries),
                         other["num_attention_groups"].integer(global.keys, global.keys, global.keys), global.width};
    sketch.size_key("attention.sliding_window", sketch.size("sliding_window"));
    sketch.key("attention.sliding_window_pattern", has_window);
    sketch_step_rope(sketch, has_window, global.width);
    sketch_limits(sketch, "swiglu_clamp_exp", "swiglu_limits");
    sketch_limits(sketch, "swiglu_clamp_shexp", "swiglu_limits_shared");
    sketch.weights("output_norm", {sketch.hidden}, "norm", plus_one);

    std::vector<int32_t> query_heads;
    sketch.for_each_layer([&](int64_t layer) {
        const Heads& heads = has_window[layer] ? local : global;
        query_heads.push_back(static_cast<int32_t>(heads.queries));
        sketch_attention(sketch, heads, {.norms = plus_one});
        sketch.weights("attn_gate", {heads.queries, sketch.hidden}, "self_attn.g_proj");
        sketch_norms(sketch, "ffn_norm", plus_one);
        routes[layer] ? sketch_step_experts(sketch) : sketch_dense_network(sketch);
    });
    sketch.key("attention.head_count", query_heads);
    sketch.size_key("feed_forward_length", sketch.size("intermediate_size"));
}

}  // namespace moe::hub
