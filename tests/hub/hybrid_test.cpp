// Converting Qwen3.5 and Qwen3-Next.
#include <doctest/doctest.h>

#include <cmath>

#include "core/error.h"
#include "libmoe/model/description.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

using Values = std::vector<float>;

/// Cuts `values` into `count` equal parts, and joins those with the `chosen` numbers.
Values parts(const Values& values, size_t count, const std::vector<size_t>& chosen) {
    const size_t size = values.size() / count;
    Values result;
    for (const size_t part : chosen) {
        result.insert(result.end(), values.data() + part * size, values.data() + (part + 1) * size);
    }
    return result;
}

/// A checkpoint beside its F32 conversion. Names are those within the recurrent layer.
struct Hybrid {
    explicit Hybrid(const std::string& class_name) : checkpoint(class_name), converted(checkpoint) {}

    const Values& stored(std::string_view name) const {
        return checkpoint.tensors.at(fmt::format("model.layers.0.linear_attn.{}", name)).values;
    }
    Values written(std::string_view name) const { return converted.values(fmt::format("blk.0.{}", name)); }

    TinyCheckpoint checkpoint;
    Converted converted;
};

TEST_CASE("every hybrid converts to a file that the loader takes whole") {
    for (const auto& [class_name, gguf_name] : Members{{"Qwen3NextForCausalLM", "qwen3next"},
                                                       {"Qwen3_5ForCausalLM", "qwen35"},
                                                       {"Qwen3_5MoeForCausalLM", "qwen35moe"}}) {
        const Converted converted(TinyCheckpoint(class_name), WeightType::q8_0);
        const Description model = describe(converted.file());
        CHECK(model.architecture == gguf_name);
        CHECK(std::get<DeltaDescription>(model.layers.at(0).mixer).value_heads == 6);
        CHECK(std::get<AttentionDescription>(model.layers.at(1).mixer).rope.pairs == 2);
        CHECK(converted.metadata().contains(gguf_name + ".rope.dimension_sections") == (gguf_name != "qwen3next"));
    }
}

TEST_CASE("Qwen3.5's value heads are dealt out over the key heads, wherever they appear") {
    const Hybrid hybrid("Qwen3_5MoeForCausalLM");
    const auto tiled = [](const Values& values) { return parts(values, 6, {0, 3, 1, 4, 2, 5}); };
    const std::vector<size_t> channels = {0, 1, 2, 3, 4, 7, 5, 8, 6, 9};
    CHECK(hybrid.written("attn_qkv.weight") == parts(hybrid.stored("in_proj_qkv.weight"), 10, channels));
    CHECK(hybrid.written("ssm_conv1d.weight") == parts(hybrid.stored("conv1d.weight"), 10, channels));
    CHECK(hybrid.written("attn_gate.weight") == tiled(hybrid.stored("in_proj_z.weight")));
    CHECK(hybrid.written("ssm_alpha.weight") == tiled(hybrid.stored("in_proj_a.weight")));
    CHECK(hybrid.written("ssm_beta.weight") == tiled(hybrid.stored("in_proj_b.weight")));
    CHECK(hybrid.written("ssm_dt.bias") == tiled(hybrid.stored("dt_bias")));
    CHECK(hybrid.written("ssm_a").at(1) == -std::exp(hybrid.stored("A_log").at(3)));
    const auto last_row = [](const Values& matrix) { return parts(matrix, 64, {63}); };
    CHECK(last_row(hybrid.written("ssm_out.weight")) == tiled(last_row(hybrid.stored("out_proj.weight"))));
}

TEST_CASE("Qwen3-Next's joint projection is unpacked, and its heads stay in order") {
    const Hybrid hybrid("Qwen3NextForCausalLM");
    const Values& joint = hybrid.stored("in_proj_qkvz.weight");
    CHECK(hybrid.written("attn_qkv.weight") == parts(joint, 16, {0, 8, 1, 9, 2, 3, 4, 10, 11, 12}));
    CHECK(hybrid.written("attn_gate.weight") == parts(joint, 16, {5, 6, 7, 13, 14, 15}));
    CHECK(hybrid.written("ssm_ba.weight") == hybrid.stored("in_proj_ba.weight"));
    CHECK(hybrid.written("ssm_out.weight") == hybrid.stored("out_proj.weight"));
}

TEST_CASE("every norm of a hybrid gains 1, but for that of DeltaNet") {
    const Hybrid hybrid("Qwen3_5ForCausalLM");
    for (const auto& [written, stored] : Members{{"output_norm", "norm"},
                                                 {"blk.0.attn_norm", "layers.0.input_layernorm"},
                                                 {"blk.1.post_attention_norm", "layers.1.post_attention_layernorm"},
                                                 {"blk.1.attn_q_norm", "layers.1.self_attn.q_norm"},
                                                 {"blk.1.attn_k_norm", "layers.1.self_attn.k_norm"}}) {
        CHECK(hybrid.converted.values(written + ".weight").back() ==
              hybrid.checkpoint.tensors.at(fmt::format("model.{}.weight", stored)).values.back() + 1);
    }
    CHECK(hybrid.written("ssm_norm.weight") == hybrid.stored("norm.weight"));
}

TEST_CASE("a model that also sees and drafts gives the file of its language model") {
    const Hybrid plain("Qwen3_5MoeForCausalLM");
    TinyCheckpoint wrapped = plain.checkpoint;
    wrapped.config = {{"architectures", R"(["Qwen3_5MoeForConditionalGeneration"])"},
                      {"text_config", json_object(plain.checkpoint.config)}};
    wrapped.tensors.clear();
    for (const auto& [name, tensor] : plain.checkpoint.tensors) {
        wrapped.tensors[name.starts_with("model.") ? "model.language_model." + name.substr(6) : name] = tensor;
    }
    wrapped.add_tensor("model.visual.patch_embed.proj.weight", {4, 3, 2, 2, 2});
    wrapped.add_tensor("mtp.fc.weight", {64, 128});
    CHECK((read_file(Converted(wrapped).path()) == read_file(plain.converted.path())));
}

TEST_CASE("a hybrid's setting that GGUF would lose is refused") {
    const auto check = [](const char* key, const char* value, const std::string& words) {
        TinyCheckpoint checkpoint("Qwen3_5MoeForCausalLM");
        checkpoint.config[key] = value;
        check_unconvertible(checkpoint.files(), words);
    };
    check("layer_types", R"(["full_attention", "linear_attention"])", "attention at regular intervals");
    check("layer_types", R"(["full_attention"])", "one for each of the 2 layers");
    check("linear_num_key_heads", "4", "a divisor of the 6 value heads");
    check("linear_value_head_dim", "32", "expected 16, the size of a key head");
    check("partial_rotary_factor", "0.2", "makes whole pairs");
    check("rope_parameters", R"({"mrope_section": [1, 1]})", "three numbers");
    check("attn_output_gate", "false", "attn_output_gate is false");
    check("output_gate_type", R"("sigmoid")", R"(output_gate_type is "sigmoid")");
}

}  // namespace
}  // namespace moe::test
