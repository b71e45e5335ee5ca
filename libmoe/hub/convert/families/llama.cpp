// Llama and those that differ little from it: Mixtral, Granite, Qwen2 and Qwen3.
#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {
namespace {

void sketch_like_llama(Sketch& sketch, float usual_base, const std::function<void()>& feed_forward) {
    require_whole_context(sketch);
    const Heads heads = sketch_heads(sketch);
    sketch_rope(sketch, heads.width, usual_base);
    sketch.weights("output_norm", {sketch.hidden}, "norm");
    const bool is_qwen = sketch.architecture.starts_with("qwen");
    sketch.for_each_layer([&](int64_t) {
        sketch_attention(sketch, heads,
                         {.order = is_qwen ? as_stored : adjacent_pairs(heads.width),
                          .norms = sketch.architecture.starts_with("qwen3") ? std::optional(exact) : std::nullopt});
        for (const auto& [name, count] :
             {std::pair<std::string, int64_t>("q", heads.queries), {"k", heads.keys}, {"v", heads.keys}}) {
            if (sketch.architecture == "qwen2") {
                sketch.tensor("attn_" + name + ".bias", {count * heads.width}, {{"self_attn." + name + "_proj.bias"}});
            }
        }
        sketch_norms(sketch);
        feed_forward();
    });
}

}  // namespace

void sketch_llama(Sketch& sketch) {
    sketch_like_llama(sketch, 1e4F, [&] { sketch_dense_network(sketch); });
}

void sketch_mixtral(Sketch& sketch) {
    const Experts experts = sketch_softmax_experts(sketch, "intermediate_size");
    sketch_like_llama(sketch, 1e6F, [&] {
        sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "block_sparse_moe.gate", exact);
        sketch_experts(sketch, experts, "block_sparse_moe.experts.", numbered_names);
    });
}

void sketch_granite(Sketch& sketch) {
    const Experts experts = sketch_softmax_experts(sketch, "intermediate_size");
    sketch_like_llama(sketch, 1e4F, [&] {
        const auto [count, used, width] = experts;
        sketch.weights("ffn_gate_inp", {count, sketch.hidden}, "block_sparse_moe.router.layer", exact);
        for (const auto& [name, first] :
             {std::pair("ffn_gate_exps.weight", int64_t{0}), {"ffn_up_exps.weight", width}}) {
            sketch.tensor(name, {count, width, sketch.hidden},
                          {{"block_sparse_moe.input_linear.weight",
                            rows_of_each(count, first, width),
                            {count, 2 * width, sketch.hidden}}});
        }
        sketch.weights("ffn_down_exps", {count, sketch.hidden, width}, "block_sparse_moe.output_linear");
    });
    sketch.key("embedding_scale", sketch["embedding_multiplier"].positive_real(1));
    sketch.key("residual_scale", sketch["residual_multiplier"].positive_real(1));
    sketch.key("attention.scale", sketch["attention_multiplier"].positive_real(1));
    sketch.key("logit_scale", sketch["logits_scaling"].positive_real(1));
}

void sketch_qwen(Sketch& sketch) {
    if (sketch.architecture != "qwen3moe") {
        return sketch_llama(sketch);
    }
    const Experts experts = sketch_softmax_experts(sketch, "moe_intermediate_size", false);
    sketch_like_llama(sketch, 1e4F, [&] {
        sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "mlp.gate", exact);
        sketch_experts(sketch, experts, "mlp.experts.");
    });
}

}  // namespace moe::hub
