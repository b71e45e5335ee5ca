#include "libmoe/hub/convert/architectures.h"

#include <algorithm>

namespace moe::hub {
namespace {

using enum Treatment;

constexpr auto one = &Sizes::one;
constexpr auto vocabulary = &Sizes::vocabulary;
constexpr auto hidden = &Sizes::hidden;
constexpr auto head = &Sizes::head;
constexpr auto queries = &Sizes::queries;
constexpr auto gated_queries = &Sizes::gated_queries;
constexpr auto keys = &Sizes::keys;
constexpr auto width = &Sizes::width;
constexpr auto shared_width = &Sizes::shared_width;
constexpr auto experts = &Sizes::experts;
constexpr auto delta_head = &Sizes::delta_head;
constexpr auto value_heads = &Sizes::value_heads;
constexpr auto values = &Sizes::values;
constexpr auto channels = &Sizes::channels;
constexpr auto gated_channels = &Sizes::gated_channels;
constexpr auto rates = &Sizes::rates;
constexpr auto taps = &Sizes::taps;

const Axes fused = {experts, &Sizes::fused_width, hidden};

const TensorRules plain_frame = {
    {"token_embd.weight", {vocabulary, hidden}, {{"embed_tokens.weight"}}},
    {"output_norm.weight", {hidden}, {{"norm.weight"}}},
};

const TensorRules centred_frame = {
    {"token_embd.weight", {vocabulary, hidden}, {{"embed_tokens.weight"}}},
    {"output_norm.weight", {hidden}, {{"norm.weight"}}, plus_one},
};

const TensorRules plain_norms = {
    {"attn_norm.weight", {hidden}, {{"input_layernorm.weight"}}},
    {"ffn_norm.weight", {hidden}, {{"post_attention_layernorm.weight"}}},
};

const TensorRules centred_norms = {
    {"attn_norm.weight", {hidden}, {{"input_layernorm.weight"}}, plus_one},
    {"post_attention_norm.weight", {hidden}, {{"post_attention_layernorm.weight"}}, plus_one},
};

const TensorRules llama_attention = {
    {"attn_q.weight", {queries, hidden}, {{"self_attn.q_proj.weight", adjacent_pairs}}},
    {"attn_k.weight", {keys, hidden}, {{"self_attn.k_proj.weight", adjacent_pairs}}},
    {"attn_v.weight", {keys, hidden}, {{"self_attn.v_proj.weight"}}},
    {"attn_output.weight", {hidden, queries}, {{"self_attn.o_proj.weight"}}},
};

const TensorRules qwen_attention = {
    {"attn_q.weight", {queries, hidden}, {{"self_attn.q_proj.weight"}}},
    {"attn_k.weight", {keys, hidden}, {{"self_attn.k_proj.weight"}}},
    {"attn_v.weight", {keys, hidden}, {{"self_attn.v_proj.weight"}}},
    {"attn_output.weight", {hidden, queries}, {{"self_attn.o_proj.weight"}}},
};

const TensorRules gated_attention = {
    {"attn_q.weight", {gated_queries, hidden}, {{"self_attn.q_proj.weight"}}},
    {"attn_k.weight", {keys, hidden}, {{"self_attn.k_proj.weight"}}},
    {"attn_v.weight", {keys, hidden}, {{"self_attn.v_proj.weight"}}},
    {"attn_output.weight", {hidden, queries}, {{"self_attn.o_proj.weight"}}},
    {"attn_q_norm.weight", {head}, {{"self_attn.q_norm.weight"}}, plus_one},
    {"attn_k_norm.weight", {head}, {{"self_attn.k_norm.weight"}}, plus_one},
};

const TensorRules head_norms = {
    {"attn_q_norm.weight", {head}, {{"self_attn.q_norm.weight"}}},
    {"attn_k_norm.weight", {head}, {{"self_attn.k_norm.weight"}}},
};

const TensorRules qkv_biases = {
    {"attn_q.bias", {queries}, {{"self_attn.q_proj.bias"}}},
    {"attn_k.bias", {keys}, {{"self_attn.k_proj.bias"}}},
    {"attn_v.bias", {keys}, {{"self_attn.v_proj.bias"}}},
};

const Axes joint = {gated_channels, hidden};
const Axes filters = {channels, one, taps};

const TensorRules grouped_delta_net = {
    {"attn_qkv.weight", {channels, hidden}, {{"linear_attn.in_proj_qkvz.weight", ungrouped_channels, joint}}},
    {"attn_gate.weight", {values, hidden}, {{"linear_attn.in_proj_qkvz.weight", ungrouped_gates, joint}}},
    {"ssm_ba.weight", {rates, hidden}, {{"linear_attn.in_proj_ba.weight"}}, exact},
    {"ssm_conv1d.weight", {channels, taps}, {{"linear_attn.conv1d.weight", as_stored, filters}}, exact},
    {"ssm_a", {value_heads}, {{"linear_attn.A_log"}}, decay},
    {"ssm_dt.bias", {value_heads}, {{"linear_attn.dt_bias"}}},
    {"ssm_norm.weight", {delta_head}, {{"linear_attn.norm.weight"}}},
    {"ssm_out.weight", {hidden, values}, {{"linear_attn.out_proj.weight"}}},
};

const TensorRules tiled_delta_net = {
    {"attn_qkv.weight", {channels, hidden}, {{"linear_attn.in_proj_qkv.weight", tiled_channels}}},
    {"attn_gate.weight", {values, hidden}, {{"linear_attn.in_proj_z.weight", tiled_rows}}},
    {"ssm_alpha.weight", {value_heads, hidden}, {{"linear_attn.in_proj_a.weight", tiled_rows}}, exact},
    {"ssm_beta.weight", {value_heads, hidden}, {{"linear_attn.in_proj_b.weight", tiled_rows}}, exact},
    {"ssm_conv1d.weight", {channels, taps}, {{"linear_attn.conv1d.weight", tiled_channels, filters}}, exact},
    {"ssm_a", {value_heads}, {{"linear_attn.A_log", tiled_rows}}, decay},
    {"ssm_dt.bias", {value_heads}, {{"linear_attn.dt_bias", tiled_rows}}},
    {"ssm_norm.weight", {delta_head}, {{"linear_attn.norm.weight"}}},
    {"ssm_out.weight", {hidden, values}, {{"linear_attn.out_proj.weight", tiled_columns}}},
};

const TensorRules dense_network = {
    {"ffn_gate.weight", {width, hidden}, {{"mlp.gate_proj.weight"}}},
    {"ffn_up.weight", {width, hidden}, {{"mlp.up_proj.weight"}}},
    {"ffn_down.weight", {hidden, width}, {{"mlp.down_proj.weight"}}},
};

const TensorRules granite_experts = {
    {"ffn_gate_inp.weight", {experts, hidden}, {{"block_sparse_moe.router.layer.weight"}}, exact},
    {"ffn_gate_exps.weight", {experts, width, hidden}, {{"block_sparse_moe.input_linear.weight", gate_halves, fused}}},
    {"ffn_up_exps.weight", {experts, width, hidden}, {{"block_sparse_moe.input_linear.weight", up_halves, fused}}},
    {"ffn_down_exps.weight", {experts, hidden, width}, {{"block_sparse_moe.output_linear.weight"}}},
};

const TensorRules mixtral_experts = {
    {"ffn_gate_inp.weight", {experts, hidden}, {{"block_sparse_moe.gate.weight"}}, exact},
    {"ffn_gate_exps.weight", {experts, width, hidden}, {{"block_sparse_moe.experts.{}.w1.weight"}}},
    {"ffn_up_exps.weight", {experts, width, hidden}, {{"block_sparse_moe.experts.{}.w3.weight"}}},
    {"ffn_down_exps.weight", {experts, hidden, width}, {{"block_sparse_moe.experts.{}.w2.weight"}}},
};

const TensorRules qwen_experts = {
    {"ffn_gate_inp.weight", {experts, hidden}, {{"mlp.gate.weight"}}, exact},
    {"ffn_gate_exps.weight",
     {experts, width, hidden},
     {{"mlp.experts.{}.gate_proj.weight"}, {"mlp.experts.gate_up_proj", gate_halves, fused}}},
    {"ffn_up_exps.weight",
     {experts, width, hidden},
     {{"mlp.experts.{}.up_proj.weight"}, {"mlp.experts.gate_up_proj", up_halves, fused}}},
    {"ffn_down_exps.weight",
     {experts, hidden, width},
     {{"mlp.experts.{}.down_proj.weight"}, {"mlp.experts.down_proj"}}},
};

const TensorRules shared_expert = {
    {"ffn_gate_inp_shexp.weight", {hidden}, {{"mlp.shared_expert_gate.weight", as_stored, {one, hidden}}}},
    {"ffn_gate_shexp.weight", {shared_width, hidden}, {{"mlp.shared_expert.gate_proj.weight"}}},
    {"ffn_up_shexp.weight", {shared_width, hidden}, {{"mlp.shared_expert.up_proj.weight"}}},
    {"ffn_down_shexp.weight", {hidden, shared_width}, {{"mlp.shared_expert.down_proj.weight"}}},
};

const std::vector<Architecture> table = {
    {
        .class_names = {"GraniteMoeForCausalLM"},
        .gguf_name = "granitemoe",
        .frame = &plain_frame,
        .attention = {&llama_attention},
        .every_layer = {&plain_norms, &granite_experts},
        .multipliers = {{"embedding_scale", "embedding_multiplier"},
                        {"residual_scale", "residual_multiplier"},
                        {"attention.scale", "attention_multiplier"},
                        {"logit_scale", "logits_scaling"}},
    },
    {
        .class_names = {"LlamaForCausalLM"},
        .gguf_name = "llama",
        .frame = &plain_frame,
        .attention = {&llama_attention},
        .every_layer = {&plain_norms, &dense_network},
    },
    {
        .class_names = {"MixtralForCausalLM"},
        .gguf_name = "llama",
        .frame = &plain_frame,
        .attention = {&llama_attention},
        .every_layer = {&plain_norms, &mixtral_experts},
        .default_rope_base = 1e6F,
    },
    {
        .class_names = {"Qwen2ForCausalLM"},
        .gguf_name = "qwen2",
        .frame = &plain_frame,
        .attention = {&qwen_attention, &qkv_biases},
        .every_layer = {&plain_norms, &dense_network},
    },
    {
        .class_names = {"Qwen3ForCausalLM"},
        .gguf_name = "qwen3",
        .frame = &plain_frame,
        .attention = {&qwen_attention, &head_norms},
        .every_layer = {&plain_norms, &dense_network},
    },
    {
        .class_names = {"Qwen3MoeForCausalLM"},
        .gguf_name = "qwen3moe",
        .frame = &plain_frame,
        .attention = {&qwen_attention, &head_norms},
        .every_layer = {&plain_norms, &qwen_experts},
        .width_key = "moe_intermediate_size",
        .default_norm_topk_prob = false,
    },
    {
        .class_names = {"Qwen3NextForCausalLM"},
        .gguf_name = "qwen3next",
        .frame = &centred_frame,
        .attention = {&gated_attention},
        .delta_net = &grouped_delta_net,
        .every_layer = {&centred_norms, &qwen_experts, &shared_expert},
        .width_key = "moe_intermediate_size",
        .default_rotary_factor = 0.25F,
    },
    {
        .class_names = {"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"},
        .gguf_name = "qwen35",
        .frame = &centred_frame,
        .attention = {&gated_attention},
        .delta_net = &tiled_delta_net,
        .every_layer = {&centred_norms, &dense_network},
        .has_rope_sections = true,
        .default_rotary_factor = 0.25F,
    },
    {
        .class_names = {"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"},
        .gguf_name = "qwen35moe",
        .frame = &centred_frame,
        .attention = {&gated_attention},
        .delta_net = &tiled_delta_net,
        .every_layer = {&centred_norms, &qwen_experts, &shared_expert},
        .width_key = "moe_intermediate_size",
        .has_rope_sections = true,
        .default_rotary_factor = 0.25F,
    },
};

}  // namespace

const TensorRule output_tensor = {"output.weight", {vocabulary, hidden}, {{"lm_head.weight"}}};

const std::vector<Architecture>& architectures() {
    return table;
}

bool Architecture::uses(int64_t Sizes::*size) const {
    const auto depends = [&](const TensorRule& rule) { return std::ranges::count(rule.axes, size) > 0; };
    return std::ranges::any_of(every_layer,
                               [&](const TensorRules* part) { return std::ranges::any_of(*part, depends); });
}

}  // namespace moe::hub
