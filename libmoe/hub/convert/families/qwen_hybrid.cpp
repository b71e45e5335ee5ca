// Qwen3-Next and Qwen3.5: gated DeltaNet in most layers, and gated attention in the rest.
#include "libmoe/hub/convert/families/qwen_hybrid.h"

namespace moe::hub {
namespace {

struct DeltaSizes {
    int64_t key_heads;
    int64_t value_heads;
    int64_t width;
    int64_t taps;

    int64_t values() const { return value_heads * width; }
    int64_t channels() const { return 2 * key_heads * width + values(); }
};

DeltaSizes sketch_delta_sizes(Sketch& sketch) {
    constexpr int64_t max_taps = 16;
    const int64_t values = sketch.size_key("ssm.time_step_rank", sketch.size("linear_num_value_heads", max_count));
    const int64_t keys = sketch.size_key("ssm.group_count", sketch.size("linear_num_key_heads", values));
    sketch["linear_num_key_heads"].expect(values % keys == 0, fmt::format("a divisor of the {} value heads", values));
    const int64_t width = sketch.size_key("ssm.state_size", sketch.size("linear_key_head_dim", max_width / values));
    sketch["linear_value_head_dim"].expect(sketch.size("linear_value_head_dim") == width,
                                           fmt::format("{}, the size of a key head", width));
    sketch.size_key("ssm.inner_size", values * width);
    return {keys, values, width,
            sketch.size_key("ssm.conv_kernel", sketch["linear_conv_kernel_dim"].integer(2, max_taps))};
}

/// Qwen3-Next stores one matrix with a query, a key, values and gates for each key head in turn.
void sketch_grouped_inputs(Sketch& sketch, const DeltaSizes& sizes) {
    const auto part = [&](int64_t first, int64_t rows) { return rows_of_each(sizes.key_heads, first, rows); };
    const int64_t values = sizes.values() / sizes.key_heads;
    const Shape joint = {sizes.channels() + sizes.values(), sketch.hidden};
    const Order channels =
        one_after_another({part(0, sizes.width), part(sizes.width, sizes.width), part(2 * sizes.width, values)});
    sketch.tensor("attn_qkv.weight", {sizes.channels(), sketch.hidden},
                  {{"linear_attn.in_proj_qkvz.weight", channels, joint}});
    sketch.tensor("attn_gate.weight", {sizes.values(), sketch.hidden},
                  {{"linear_attn.in_proj_qkvz.weight", part(2 * sizes.width + values, values), joint}});
    sketch.weights("ssm_ba", {2 * sizes.value_heads, sketch.hidden}, "linear_attn.in_proj_ba", exact);
}

void sketch_delta_net(Sketch& sketch, const DeltaSizes& sizes) {
    const int64_t hidden = sketch.hidden;
    const bool is_grouped = sketch.architecture == "qwen3next";
    const int64_t groups = is_grouped ? 1 : sizes.key_heads;  // With one group, no head moves.
    const Order heads = tiled_rows(groups, sizes.value_heads);
    const Order channels = tiled_rows(groups, sizes.value_heads, sizes.channels() - sizes.values());
    if (is_grouped) {
        sketch_grouped_inputs(sketch, sizes);
    } else {
        sketch.tensor("attn_qkv.weight", {sizes.channels(), hidden}, {{"linear_attn.in_proj_qkv.weight", channels}});
        sketch.tensor("attn_gate.weight", {sizes.values(), hidden}, {{"linear_attn.in_proj_z.weight", heads}});
        sketch.tensor("ssm_alpha.weight", {sizes.value_heads, hidden}, {{"linear_attn.in_proj_a.weight", heads}},
                      exact);
        sketch.tensor("ssm_beta.weight", {sizes.value_heads, hidden}, {{"linear_attn.in_proj_b.weight", heads}}, exact);
    }
    sketch.tensor("ssm_conv1d.weight", {sizes.channels(), sizes.taps},
                  {{"linear_attn.conv1d.weight", channels, {sizes.channels(), 1, sizes.taps}}}, exact);
    sketch.tensor("ssm_a", {sizes.value_heads}, {{"linear_attn.A_log", heads}}, decay);
    sketch.tensor("ssm_dt.bias", {sizes.value_heads}, {{"linear_attn.dt_bias", heads}});
    sketch.weights("ssm_norm", {sizes.width}, "linear_attn.norm");
    sketch.tensor("ssm_out.weight", {hidden, sizes.values()},
                  {{"linear_attn.out_proj.weight", is_grouped ? as_stored : tiled_columns(groups, sizes.value_heads)}});
}

/// A list of the layers' types overrides the interval. Not every reader of GGUF knows a key for an irregular one.
int64_t read_attention_interval(const Sketch& sketch) {
    if (sketch["layer_types"].is_null()) {
        return sketch["full_attention_interval"].integer(1, max_count, 4);
    }
    const std::vector<bool> recurs =
        sketch.layers_with("layer_types", "linear_attention", {"full_attention", "indexed_attention"});
    const int64_t interval = std::find(recurs.begin(), recurs.end(), false) - recurs.begin() + 1;
    for (int64_t layer = 0; const Field& type : sketch.per_layer("layer_types")) {
        const bool attends = ++layer % interval == 0;
        type.expect(recurs[layer - 1] != attends, fmt::format("\"{}\", for attention at regular intervals",
                                                              attends ? "full_attention" : "linear_attention"));
    }
    return interval;
}

/// How the pairs of a head are shared out over time, height and width. A fourth share is left empty.
std::vector<int32_t> read_rope_sections(const Field& given) {
    if (given.is_null()) {
        return {11, 11, 10, 0};
    }
    std::vector<int32_t> sections;
    for (const Field& section : given.items()) {
        sections.push_back(static_cast<int32_t>(section.integer(0, max_width)));
    }
    given.expect(sections.size() == 3, "three numbers");
    sections.push_back(0);
    return sections;
}

void sketch_qwen_experts(Sketch& sketch) {
    const Experts experts = sketch_softmax_experts(sketch, "moe_intermediate_size");
    sketch.weights("ffn_gate_inp", {experts.count, sketch.hidden}, "mlp.gate", exact);
    sketch_experts(sketch, experts, "mlp.experts.");
    sketch.tensor("ffn_gate_inp_shexp.weight", {sketch.hidden},
                  {{"mlp.shared_expert_gate.weight", as_stored, {1, sketch.hidden}}});
    const int64_t width =
        sketch.size_key("expert_shared_feed_forward_length", sketch.size("shared_expert_intermediate_size"));
    sketch_network(sketch, "_shexp", width, "mlp.shared_expert.");
}

void sketch_qwen_feed_forward(Sketch& sketch) {
    sketch.architecture == "qwen35" ? sketch_dense_network(sketch) : sketch_qwen_experts(sketch);
}

const AttentionForm gated_attention = {.rows_a_query = 2, .norms = plus_one};

}  // namespace

void sketch_hybrid_layers(Sketch& sketch, const std::function<void(int64_t layer, bool attends)>& more) {
    sketch.require("attn_output_gate", true);
    require_whole_context(sketch);
    const Heads heads = sketch_heads(sketch);
    const DeltaSizes delta = sketch_delta_sizes(sketch);
    const int64_t interval = sketch.size_key("full_attention_interval", read_attention_interval(sketch));
    sketch_rope(sketch, heads.width, 1e4F, 0.25F);
    if (sketch.architecture != "qwen3next") {
        sketch.key("rope.dimension_sections", read_rope_sections(RopeSettings(sketch)["mrope_section"]));
    }
    sketch.for_each_layer([&](int64_t layer) {
        const bool attends = (layer + 1) % interval == 0;
        attends ? sketch_attention(sketch, heads, gated_attention) : sketch_delta_net(sketch, delta);
        more(layer, attends);
        sketch_qwen_feed_forward(sketch);
    });
}

void sketch_qwen_hybrid(Sketch& sketch) {
    sketch.require_one_of("output_gate_type", {"silu", "swish"});
    sketch.weights("output_norm", {sketch.hidden}, "norm", plus_one);
    sketch_hybrid_layers(sketch, [&](int64_t, bool) { sketch_norms(sketch, "post_attention_norm", plus_one); });
    sketch.for_mtp_head("/mtp.layers.0.", [&] {
        sketch_attention(sketch, sketch_heads(sketch), gated_attention);
        sketch_norms(sketch, "post_attention_norm", plus_one);
        sketch_qwen_feed_forward(sketch);
        sketch.weights("nextn.eh_proj", {sketch.hidden, 2 * sketch.hidden}, "/mtp.fc");
        sketch.weights("nextn.enorm", {sketch.hidden}, "/mtp.pre_fc_norm_embedding", plus_one);
        sketch.weights("nextn.hnorm", {sketch.hidden}, "/mtp.pre_fc_norm_hidden", plus_one);
        sketch.weights("nextn.shared_head_norm", {sketch.hidden}, "/mtp.norm", plus_one);
    });
}

}  // namespace moe::hub
