#include "libmoe/hub/convert/model_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/text.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

constexpr int64_t max_vocabulary = 1 << 19;
constexpr int64_t max_width = 1 << 18;
constexpr int64_t max_count = 1 << 11;  ///< Of layers, heads and experts.
constexpr int64_t max_taps = 16;
constexpr size_t rope_section_count = 4;  ///< Time, height, width, and one that is left empty.

const Architecture& find_architecture(const Field& config) {
    const std::vector<Field> classes = config["architectures"].items();
    if (classes.empty()) {
        config["architectures"].reject("the name of a model class");
    }
    std::vector<std::string_view> known;
    for (const Architecture& architecture : architectures()) {
        if (std::ranges::count(architecture.class_names, classes.front().string()) > 0) {
            return architecture;
        }
        known.insert(known.end(), architecture.class_names.begin(), architecture.class_names.end());
    }
    throw bad_input(
        "a {:.100} checkpoint cannot be converted: look for a repository that has the model as GGUF. "
        "Conversion knows {}",
        classes.front().string(), comma_separated(known));
}

ScaleBlock read_scale_block(const Field& quantisation) {
    if (quantisation.is_null()) {
        return {};
    }
    if (const std::string method = quantisation["quant_method"].string("another method"); method != "fp8") {
        throw bad_input(
            "a checkpoint quantised with {:.100} cannot be converted: use the BF16 or FP8 original, or a GGUF file",
            upper_case(method));
    }
    const Field block = quantisation["weight_block_size"];
    if (!block.is_array() || block.items().size() != 2) {
        block.reject("the rows and columns of a block: other FP8 checkpoints cannot be converted");
    }
    return {block.items()[0].integer(1, max_width), block.items()[1].integer(1, max_width)};
}

/// These would convert without complaint, and then give wrong answers.
void refuse_unsupported_settings(const Field& config, const Architecture& architecture) {
    for (const char* key : {"hidden_act", "output_gate_type"}) {
        if (const std::string function = config[key].string("silu"); function != "silu" && function != "swish") {
            config[key].reject("\"silu\"");
        }
    }
    for (const char* key : {"attention_bias", "mlp_bias", "use_bidirectional_attention"}) {
        if (config[key].boolean(false)) {
            config[key].reject("false");
        }
    }
    if (!config["is_causal"].boolean(true)) {
        config["is_causal"].reject("true");
    }
    if (architecture.delta_net != nullptr && !config["attn_output_gate"].boolean(true)) {
        config["attn_output_gate"].reject("true");
    }
    if (architecture.uses(&Sizes::experts)) {
        if (!config["norm_topk_prob"].boolean(architecture.default_norm_topk_prob)) {
            config["norm_topk_prob"].reject("true");
        }
        if (config["decoder_sparse_step"].integer(1, max_count, 1) != 1) {
            config["decoder_sparse_step"].reject("1: experts in every layer");
        }
        if (!config["mlp_only_layers"].is_null() && !config["mlp_only_layers"].items().empty()) {
            config["mlp_only_layers"].reject("none: experts in every layer");
        }
    }
    if (!config["sliding_window"].is_null() && config["use_sliding_window"].boolean(true) &&
        config["sliding_window"].positive_real() < config["max_position_embeddings"].positive_real()) {
        config["sliding_window"].reject("attention over the whole context");
    }
}

void read_delta_sizes(const Field& config, Sizes& sizes) {
    sizes.value_heads = config["linear_num_value_heads"].integer(1, max_count);
    sizes.key_heads = config["linear_num_key_heads"].integer(1, sizes.value_heads);
    if (sizes.value_heads % sizes.key_heads != 0) {
        config["linear_num_key_heads"].reject(fmt::format("a divisor of the {} value heads", sizes.value_heads));
    }
    sizes.delta_head = config["linear_key_head_dim"].integer(1, max_width / sizes.value_heads);
    if (config["linear_value_head_dim"].integer(1, max_width) != sizes.delta_head) {
        config["linear_value_head_dim"].reject(fmt::format("{}, the size of a key head", sizes.delta_head));
    }
    sizes.values = sizes.value_heads * sizes.delta_head;
    sizes.channels = 2 * sizes.key_heads * sizes.delta_head + sizes.values;
    sizes.gated_channels = sizes.channels + sizes.values;
    sizes.rates = 2 * sizes.value_heads;
    sizes.taps = config["linear_conv_kernel_dim"].integer(2, max_taps);
}

Sizes read_sizes(const Field& config, const Architecture& architecture) {
    Sizes sizes;
    sizes.vocabulary = config["vocab_size"].integer(1, max_vocabulary);
    sizes.hidden = config["hidden_size"].integer(1, max_width);
    sizes.width = config[architecture.width_key].integer(1, max_width);
    const int64_t heads = config["num_attention_heads"].integer(1, max_count);
    const int64_t key_heads = config["num_key_value_heads"].integer(1, heads, heads);
    if (heads % key_heads != 0) {
        config["num_key_value_heads"].reject(fmt::format("a divisor of the {} attention heads", heads));
    }
    sizes.head = config["head_dim"].integer(1, max_width / heads, sizes.hidden / heads);
    if (sizes.head == 0 || sizes.head % 2 != 0) {
        throw bad_input("config.json gives heads of size {}, expected a positive even number", sizes.head);
    }
    sizes.queries = heads * sizes.head;
    sizes.gated_queries = 2 * sizes.queries;
    sizes.keys = key_heads * sizes.head;
    if (architecture.uses(&Sizes::experts)) {
        sizes.fused_width = 2 * sizes.width;
        sizes.experts = config["num_local_experts"].or_else(config["num_experts"]).integer(1, max_count);
    }
    if (architecture.uses(&Sizes::shared_width)) {
        sizes.shared_width = config["shared_expert_intermediate_size"].integer(1, max_width);
    }
    if (architecture.delta_net != nullptr) {
        read_delta_sizes(config, sizes);
    }
    return sizes;
}

/// A list of the layers' types overrides the interval. Not every reader of GGUF knows a key for an irregular one.
int64_t read_attention_interval(const Field& config, int64_t layers) {
    if (config["layer_types"].is_null()) {
        return config["full_attention_interval"].integer(1, max_count, 4);
    }
    const std::vector<Field> types = config["layer_types"].items();
    if (std::ssize(types) != layers) {
        config["layer_types"].reject(fmt::format("one for each of the {} layers", layers));
    }
    const auto first = std::ranges::find_if(types, [](const Field& type) { return type.string() == "full_attention"; });
    const int64_t interval = first - types.begin() + 1;
    for (int64_t layer = 0; layer < layers; ++layer) {
        const char* expected = (layer + 1) % interval == 0 ? "full_attention" : "linear_attention";
        if (types[layer].string() != expected) {
            types[layer].reject(fmt::format("\"{}\", for attention at regular intervals", expected));
        }
    }
    return interval;
}

/// Llama 3.1 slows by `factor` the pairs that turn few times within the original context, keeps those that turn many
/// times, and blends the two in between.
std::vector<float> llama3_rope_divisors(const Field& rope, double base, int64_t head_size) {
    const double factor = rope["factor"].positive_real();
    const double few_turns = rope["low_freq_factor"].positive_real();
    const double many_turns = rope["high_freq_factor"].positive_real();
    const double original_context = rope["original_max_position_embeddings"].positive_real();
    if (many_turns <= few_turns) {
        rope["high_freq_factor"].reject("more than low_freq_factor");
    }
    std::vector<float> divisors;
    for (int64_t pair = 0; pair < head_size / 2; ++pair) {
        const double turns = original_context * std::pow(base, -2.0 * pair / head_size) / (2 * std::numbers::pi);
        const double kept = std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0);
        divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
    }
    return divisors;
}

std::vector<int32_t> read_rope_sections(const Field& given) {
    if (given.is_null()) {
        return {11, 11, 10, 0};
    }
    std::vector<int32_t> sections;
    for (const Field& section : given.items()) {
        sections.push_back(static_cast<int32_t>(section.integer(0, max_width)));
    }
    if (sections.size() != rope_section_count - 1) {
        given.reject("three numbers");
    }
    sections.resize(rope_section_count);
    return sections;
}

void read_rope(const Field& config, ModelConfig& model) {
    // transformers 5 gathers in `rope_parameters` what version 4 keeps in `rope_scaling` and at the top level.
    const Field rope = config["rope_scaling"].or_else(config["rope_parameters"]);
    const auto setting = [&](const char* key) { return rope[key].or_else(config[key]); };
    model.rope_base = setting("rope_theta").positive_real(model.architecture->default_rope_base);
    const Field factor = setting("partial_rotary_factor");
    const double share = factor.positive_real(model.architecture->default_rotary_factor);
    if (model.architecture->default_rotary_factor == 1 && share != 1) {
        factor.reject("1");
    }
    model.rotated = static_cast<int64_t>(std::min(share, 1.0) * model.sizes.head);
    if (share > 1 || model.rotated == 0 || model.rotated % 2 != 0) {
        factor.reject(fmt::format("a share of the {} dimensions of a head that makes whole pairs", model.sizes.head));
    }
    if (model.architecture->has_rope_sections) {
        model.rope_sections = read_rope_sections(rope["mrope_section"]);
    }
    const Field scaling = rope["rope_type"].or_else(rope["type"]);
    if (scaling.string("default") == "llama3" && model.architecture->gguf_name == "llama") {
        model.rope_divisors = llama3_rope_divisors(rope, model.rope_base, model.sizes.head);
    } else if (scaling.string("default") != "default") {
        scaling.reject("no scaling, or \"llama3\" in a Llama model");
    }
}

}  // namespace

ModelConfig ModelConfig::read(const std::filesystem::path& folder) {
    const Field whole = read_json(folder / "config.json");
    const Field config = whole["text_config"].or_else(whole);
    const Architecture& architecture = find_architecture(whole);
    refuse_unsupported_settings(config, architecture);

    ModelConfig model;
    model.scale_block = read_scale_block(whole["quantization_config"].or_else(config["quantization_config"]));
    model.architecture = &architecture;
    model.sizes = read_sizes(config, architecture);
    model.layers = config["num_hidden_layers"].integer(1, max_count);
    model.context = config["max_position_embeddings"].integer(1, INT32_MAX);
    model.tied_embeddings = whole["tie_word_embeddings"].or_else(config["tie_word_embeddings"]).boolean(false);
    model.norm_epsilon = config["rms_norm_eps"].positive_real();
    if (architecture.delta_net != nullptr) {
        model.attention_interval = read_attention_interval(config, model.layers);
    }
    if (model.sizes.experts > 0) {
        model.experts_used = config["num_experts_per_tok"].integer(1, model.sizes.experts);
    }
    for (const Multiplier& multiplier : architecture.multipliers) {
        model.multipliers.push_back(config[multiplier.config_key].positive_real(1));
    }
    read_rope(config, model);
    return model;
}

std::vector<ModelTensor> ModelConfig::tensors() const {
    std::vector<ModelTensor> result;
    const auto add = [&](const std::vector<const TensorRules*>& parts, std::optional<int64_t> layer) {
        for (const TensorRules* part : parts) {
            for (const TensorRule& rule : *part) {
                result.push_back({&rule, layer});
            }
        }
    };
    add({architecture->frame}, std::nullopt);
    if (!tied_embeddings) {
        result.push_back({&output_tensor, std::nullopt});
    }
    for (int64_t layer = 0; layer < layers; ++layer) {
        const bool attends = (layer + 1) % attention_interval == 0;
        add(attends ? architecture->attention : std::vector{architecture->delta_net}, layer);
        add(architecture->every_layer, layer);
    }
    return result;
}

Shape ModelConfig::shape_of(const Axes& axes) const {
    Shape shape;
    for (const auto axis : axes) {
        shape.push_back(sizes.*axis);
    }
    return shape;
}

void ModelConfig::add_keys_to(GgufHeaderBuilder& outline) const {
    const auto add = [&](std::string_view key, const GgufHeaderBuilder::Value& value) {
        outline.add_key(fmt::format("{}.{}", architecture->gguf_name, key), value);
    };
    const auto add_size = [&](std::string_view key, int64_t size) { add(key, static_cast<uint32_t>(size)); };

    add_size("vocab_size", sizes.vocabulary);
    add_size("block_count", layers);
    add_size("context_length", context);
    add_size("embedding_length", sizes.hidden);
    add_size("feed_forward_length", sizes.width);
    add_size("attention.head_count", sizes.queries / sizes.head);
    add_size("attention.head_count_kv", sizes.keys / sizes.head);
    add_size("attention.key_length", sizes.head);
    add_size("attention.value_length", sizes.head);
    add("attention.layer_norm_rms_epsilon", norm_epsilon);
    add_size("rope.dimension_count", rotated);
    add("rope.freq_base", rope_base);
    if (!rope_sections.empty()) {
        add("rope.dimension_sections", rope_sections);
    }
    if (sizes.experts > 0) {
        add_size("expert_count", sizes.experts);
        add_size("expert_used_count", experts_used);
        add_size("expert_feed_forward_length", sizes.width);
    }
    if (sizes.shared_width > 0) {
        add_size("expert_shared_feed_forward_length", sizes.shared_width);
    }
    if (architecture->delta_net != nullptr) {
        add_size("full_attention_interval", attention_interval);
        add_size("ssm.conv_kernel", sizes.taps);
        add_size("ssm.state_size", sizes.delta_head);
        add_size("ssm.group_count", sizes.key_heads);
        add_size("ssm.time_step_rank", sizes.value_heads);
        add_size("ssm.inner_size", sizes.values);
    }
    for (size_t i = 0; i < multipliers.size(); ++i) {
        add(architecture->multipliers[i].gguf_key, multipliers[i]);
    }
}

}  // namespace moe::hub
