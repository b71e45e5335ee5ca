#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {
namespace {

/// Those of the layers that see the whole context. transformers saves them layer by layer.
Heads read_global_heads(const Sketch& sketch, const Heads& local, bool shares_keys) {
    const Field listed = sketch["per_layer_config"];
    const Field own = listed.is_null() || listed.members().empty() ? listed : listed.members().front().second;
    const Field keys = own["num_key_value_heads"].or_else(sketch["num_global_key_value_heads"]);
    return {local.queries, shares_keys ? keys.integer(1, local.queries, local.keys) : local.keys,
            own["head_dim"].or_else(sketch["global_head_dim"]).integer(2, max_width / local.queries, 512)};
}

/// Those layers turn only their first pairs. GGUF has the others turn too slowly to matter.
void sketch_gemma_rope(Sketch& sketch, const Heads& local, const Heads& global) {
    constexpr float never = 1e30F;
    const RopeSettings near(sketch, "sliding_attention");
    const RopeSettings far(sketch, "full_attention");
    near.scaling().expect(near.scales_by("default"), "no scaling");
    far.scaling().expect(far.scales_by("proportional") && far["factor"].positive_real(1) == 1,
                         "\"proportional\", with no factor");
    sketch.key("rope.freq_base_swa", near["rope_theta"].positive_real());
    sketch.key("rope.freq_base", far["rope_theta"].positive_real());
    sketch.size_key("rope.dimension_count_swa", near.turned(local.width, 1));
    sketch.size_key("rope.dimension_count", global.width);
    sketch.rope_divisors.assign(far.turned(global.width, 0.25F) / 2, 1);
    sketch.rope_divisors.resize(global.width / 2, never);
}

void sketch_gemma_experts(Sketch& sketch) {
    const Experts experts =
        sketch_expert_sizes(sketch, sketch["num_experts"], sketch["top_k_experts"],
                            sketch["moe_intermediate_size"].or_else(sketch["expert_intermediate_size"]));
    sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "router.proj", exact);
    sketch.tensor("ffn_gate_inp.scale", {sketch.hidden}, {{"router.scale"}});
    sketch.tensor("ffn_down_exps.scale", {experts.count}, {{"router.per_expert_scale"}});
    sketch_experts(sketch, experts, "experts.");
    sketch.weights("pre_ffw_norm_2", {sketch.hidden}, "pre_feedforward_layernorm_2");
    sketch.weights("post_ffw_norm_1", {sketch.hidden}, "post_feedforward_layernorm_1");
    sketch.weights("post_ffw_norm_2", {sketch.hidden}, "post_feedforward_layernorm_2");
}

}  // namespace

void sketch_gemma4(Sketch& sketch) {
    sketch.require_one_of("hidden_activation", {"gelu_pytorch_tanh"});
    for (const char* setting : {"hidden_size_per_layer_input", "num_kv_shared_layers"}) {
        sketch[setting].expect(sketch[setting].integer(0, max_width, 0) == 0, "0: E2B and E4B are not supported");
    }
    sketch.size_key("embedding_length_per_layer_input", 0);
    const std::vector<bool> has_window = sketch.layers_with("layer_types", "sliding_attention", {"full_attention"});
    const bool shares_keys = sketch["attention_k_eq_v"].boolean(false);
    const Heads local = sketch_heads(sketch);
    const Heads global = read_global_heads(sketch, local, shares_keys);
    for (const std::string length : {"attention.key_length", "attention.value_length"}) {
        sketch.size_key(length, global.width);
        sketch.size_key(length + "_swa", local.width);
    }
    sketch.size_key("attention.sliding_window", sketch.size("sliding_window"));
    sketch.key("attention.sliding_window_pattern", has_window);
    sketch.key("final_logit_softcapping", sketch["final_logit_softcapping"].positive_real(0));
    sketch_gemma_rope(sketch, local, global);
    sketch.weights("output_norm", {sketch.hidden}, "norm");

    std::vector<int32_t> key_heads;
    sketch.for_each_layer([&](int64_t layer) {
        const Heads& heads = has_window[layer] ? local : global;
        key_heads.push_back(static_cast<int32_t>(heads.keys));
        sketch_attention(sketch, heads, {.norms = exact, .has_values = has_window[layer] || !shares_keys});
        sketch_norms(sketch, "post_attention_norm");
        sketch.weights("ffn_norm", {sketch.hidden}, "pre_feedforward_layernorm");
        sketch.weights("post_ffw_norm", {sketch.hidden}, "post_feedforward_layernorm");
        sketch.tensor("layer_output_scale.weight", {1}, {{"layer_scalar"}});
        if (sketch["enable_moe_block"].boolean(false)) {
            sketch_gemma_experts(sketch);
        }
        sketch_dense_network(sketch);
    });
    sketch.key("attention.head_count_kv", key_heads);
}

}  // namespace moe::hub
