// Where each weight and setting of a checkpoint ends up, and which checkpoints are refused.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "libmoe/hub/convert/conversion.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

using Values = std::vector<float>;
using Shape = std::vector<int64_t>;

constexpr int64_t hidden = TinyCheckpoint::hidden;
constexpr int64_t width = TinyCheckpoint::width;
constexpr int64_t experts = TinyCheckpoint::experts;

/// A checkpoint beside its F32 conversion. Names are those within the second layer.
struct Pair {
    explicit Pair(const std::string& class_name) : checkpoint(class_name), converted(checkpoint) {}

    const Values& stored(std::string_view name) const {
        return checkpoint.tensors.at(fmt::format("model.layers.1.{}", name)).values;
    }
    Values written(std::string_view name) const { return converted.values(fmt::format("blk.1.{}", name)); }

    Values stacked(std::string_view block, std::string_view matrix) const {
        Values all;
        for (int expert = 0; expert < experts; ++expert) {
            const Values& one = stored(fmt::format("{}.experts.{}.{}.weight", block, expert, matrix));
            all.insert(all.end(), one.begin(), one.end());
        }
        return all;
    }

    TinyCheckpoint checkpoint;
    Converted converted;
};

/// Moves rows i and i + 8 of each head, which transformers rotates together, to 2i and 2i + 1.
Values with_adjacent_pairs(const Values& matrix) {
    constexpr size_t head = TinyCheckpoint::head_size;
    Values result(matrix.size());
    for (size_t row = 0; row < matrix.size() / hidden; ++row) {
        const size_t target = row / head * head + row % (head / 2) * 2 + row % head / (head / 2);
        std::copy_n(&matrix[row * hidden], hidden, &result[target * hidden]);
    }
    return result;
}

TEST_CASE("every architecture keeps its attention, and only Llama's kin reorder it") {
    for (const auto& [class_name, gguf_name] : Members{{"GraniteMoeForCausalLM", "granitemoe"},
                                                       {"LlamaForCausalLM", "llama"},
                                                       {"MixtralForCausalLM", "llama"},
                                                       {"Qwen2ForCausalLM", "qwen2"},
                                                       {"Qwen3ForCausalLM", "qwen3"},
                                                       {"Qwen3MoeForCausalLM", "qwen3moe"}}) {
        const Pair pair(class_name);
        const std::string architecture(pair.converted.metadata().string("general.architecture"));
        CAPTURE(architecture);
        CHECK(architecture == gguf_name);
        for (const char* part : {"q", "k"}) {
            const Values& stored = pair.stored(fmt::format("self_attn.{}_proj.weight", part));
            const Values expected = architecture.starts_with("qwen") ? stored : with_adjacent_pairs(stored);
            CHECK(pair.written(fmt::format("attn_{}.weight", part)) == expected);
        }
        CHECK(pair.written("attn_v.weight") == pair.stored("self_attn.v_proj.weight"));
        CHECK(pair.written("attn_output.weight") == pair.stored("self_attn.o_proj.weight"));
        CHECK(pair.written("attn_norm.weight") == pair.stored("input_layernorm.weight"));
        CHECK(pair.written("ffn_norm.weight") == pair.stored("post_attention_layernorm.weight"));
        CHECK(pair.converted.values("output_norm.weight") == pair.checkpoint.tensors.at("model.norm.weight").values);
        CHECK(pair.converted.values("output.weight") == pair.checkpoint.tensors.at("lm_head.weight").values);
    }
}

TEST_CASE("Granite's fused experts part into gate and up") {
    const Pair pair("GraniteMoeForCausalLM");
    const Values& fused = pair.stored("block_sparse_moe.input_linear.weight");
    Values gate;
    Values up;
    for (size_t i = 0; i < fused.size(); ++i) {
        (i / hidden % (2 * width) < width ? gate : up).push_back(fused[i]);
    }
    CHECK(pair.written("ffn_gate_exps.weight") == gate);
    CHECK(pair.written("ffn_up_exps.weight") == up);
    CHECK(pair.written("ffn_down_exps.weight") == pair.stored("block_sparse_moe.output_linear.weight"));
    CHECK(pair.written("ffn_gate_inp.weight") == pair.stored("block_sparse_moe.router.layer.weight"));
    CHECK(pair.converted.tensor("blk.0.ffn_up_exps.weight").shape == Shape{hidden, width, experts});
    CHECK(pair.converted.tensor("blk.0.ffn_down_exps.weight").shape == Shape{width, hidden, experts});
}

TEST_CASE("separate experts are stacked") {
    const Pair mixtral("MixtralForCausalLM");
    CHECK(mixtral.written("ffn_gate_exps.weight") == mixtral.stacked("block_sparse_moe", "w1"));
    CHECK(mixtral.written("ffn_down_exps.weight") == mixtral.stacked("block_sparse_moe", "w2"));
    CHECK(mixtral.written("ffn_up_exps.weight") == mixtral.stacked("block_sparse_moe", "w3"));
    const Pair qwen("Qwen3MoeForCausalLM");
    CHECK(qwen.written("ffn_gate_exps.weight") == qwen.stacked("mlp", "gate_proj"));
    CHECK(qwen.written("ffn_up_exps.weight") == qwen.stacked("mlp", "up_proj"));
    CHECK(qwen.written("ffn_down_exps.weight") == qwen.stacked("mlp", "down_proj"));
    CHECK(qwen.written("attn_q_norm.weight") == qwen.stored("self_attn.q_norm.weight"));
    CHECK(qwen.written("attn_k_norm.weight") == qwen.stored("self_attn.k_norm.weight"));
}

TEST_CASE("Qwen's fused experts give the same file as separate ones") {
    Pair pair("Qwen3MoeForCausalLM");
    auto& tensors = pair.checkpoint.tensors;
    for (const std::string block : {"model.layers.0.mlp.experts.", "model.layers.1.mlp.experts."}) {
        TinyCheckpoint::Tensor& gate_up = tensors[block + "gate_up_proj"] = {{experts, 2 * width, hidden}, {}};
        TinyCheckpoint::Tensor& down = tensors[block + "down_proj"] = {{experts, hidden, width}, {}};
        for (int expert = 0; expert < experts; ++expert) {
            for (const auto& [part, fused] : {std::pair{"gate", &gate_up}, {"up", &gate_up}, {"down", &down}}) {
                const auto one = tensors.extract(fmt::format("{}{}.{}_proj.weight", block, expert, part));
                fused->values.insert(fused->values.end(), one.mapped().values.begin(), one.mapped().values.end());
            }
        }
    }
    CHECK((read_file(Converted(pair.checkpoint).path()) == read_file(pair.converted.path())));
}

TEST_CASE("a dense model keeps its network and its biases") {
    const Pair pair("Qwen2ForCausalLM");
    for (const char* part : {"gate", "up", "down"}) {
        CHECK(pair.written(fmt::format("ffn_{}.weight", part)) == pair.stored(fmt::format("mlp.{}_proj.weight", part)));
    }
    for (const char* part : {"q", "k", "v"}) {
        CHECK(pair.written(fmt::format("attn_{}.bias", part)) ==
              pair.stored(fmt::format("self_attn.{}_proj.bias", part)));
    }
    CHECK_FALSE(pair.converted.metadata().contains("qwen2.expert_count"));
}

TEST_CASE("the configuration becomes metadata") {
    TinyCheckpoint checkpoint("GraniteMoeForCausalLM");
    checkpoint.config.insert({{"embedding_multiplier", "12"},
                              {"residual_multiplier", "0.25"},
                              {"attention_multiplier", "0.5"},
                              {"logits_scaling", "6.0"},
                              {"tie_word_embeddings", "true"}});
    checkpoint.tensors.at("lm_head.weight") = checkpoint.tensors.at("model.embed_tokens.weight");
    SUBCASE("as transformers 4 writes it") {
        checkpoint.config["rope_scaling"] = "null";
    }
    SUBCASE("as transformers 5 writes it") {
        checkpoint.config.erase("rope_theta");
        checkpoint.config["rope_parameters"] = R"({"rope_type": "default", "rope_theta": 50000})";
    }
    const Converted converted(checkpoint);
    const Metadata& metadata = converted.metadata();
    CHECK(metadata.integer("granitemoe.block_count") == 2);
    CHECK(metadata.integer("granitemoe.context_length") == 512);
    CHECK(metadata.integer("granitemoe.embedding_length") == hidden);
    CHECK(metadata.integer("granitemoe.feed_forward_length") == width);
    CHECK(metadata.integer("granitemoe.attention.head_count") == 4);
    CHECK(metadata.integer("granitemoe.attention.head_count_kv") == 2);
    CHECK(metadata.integer("granitemoe.expert_count") == experts);
    CHECK(metadata.integer("granitemoe.expert_used_count") == 2);
    CHECK(metadata.real("granitemoe.attention.layer_norm_rms_epsilon") == 1e-5F);
    CHECK(metadata.real("granitemoe.rope.freq_base") == 50000);
    CHECK(metadata.real("granitemoe.embedding_scale") == 12);
    CHECK(metadata.real("granitemoe.residual_scale") == 0.25);
    CHECK(metadata.real("granitemoe.attention.scale") == 0.5);
    CHECK(metadata.real("granitemoe.logit_scale") == 6);
    CHECK(converted.file().find("output.weight") == nullptr);
}

TEST_CASE("an output matrix that differs from the embeddings is kept, though the configuration ties them") {
    TinyCheckpoint checkpoint("LlamaForCausalLM");
    checkpoint.config["tie_word_embeddings"] = "true";
    auto& output = checkpoint.tensors.at("lm_head.weight") = checkpoint.tensors.at("model.embed_tokens.weight");
    output.values.back() = 2;
    CHECK(Converted(checkpoint).values("output.weight") == output.values);
}

TEST_CASE("generation_config.json gives the end tokens and the advice on sampling") {
    TinyCheckpoint checkpoint("LlamaForCausalLM");
    checkpoint.config["eos_token_id"] = "[1, 2]";
    Files files = checkpoint.files();
    const auto convert = [&](const char* generation) {
        files["generation_config.json"] = generation;
        return Converted(files).metadata();
    };
    CHECK(convert("{}").integers("tokenizer.ggml.eos_token_ids") == Metadata::Integers{1, 2});
    CHECK(convert(R"({"do_sample": false, "temperature": 0.5})").real("general.sampling.temp") == 0);
    const Metadata metadata = convert(R"({"eos_token_id": [6, 3, 99], "do_sample": true, "temperature": 1, "top_k": 20,
        "top_p": 0.75, "min_p": 0, "repetition_penalty": 1.5, "stop_strings": "END", "bad_words_ids": null})");
    CHECK(metadata.integers("tokenizer.ggml.eos_token_ids") == Metadata::Integers{6, 3});
    CHECK(metadata.strings("moe.stops") == Metadata::Strings{"END"});
    CHECK(metadata.real("general.sampling.temp") == 1);
    CHECK(metadata.integer("general.sampling.top_k") == 20);
    CHECK(metadata.real("general.sampling.top_p") == 0.75);
    CHECK(metadata.real("general.sampling.min_p") == 0);
    CHECK(metadata.real("general.sampling.penalty_repeat") == 1.5);
    CHECK(metadata.integer("general.sampling.penalty_last_n") == -1);
    files["generation_config.json"] = R"({"suppress_tokens": [4]})";
    check_unconvertible(files, "cannot ban tokens");
}

TEST_CASE("a small model with experts usually becomes F16, and any other Q8_0") {
    const auto usual_type = [](const TinyCheckpoint& checkpoint) {
        const TemporaryFolder folder;
        write_files(folder.path(), checkpoint.files());
        return hub::Conversion(folder.path(), "model").type_name();
    };
    TinyCheckpoint checkpoint("GraniteMoeForCausalLM");
    CHECK(usual_type(checkpoint) == "F16");
    const std::string name = "blk.1.ffn_up_exps.weight";
    CHECK(Converted(checkpoint, WeightType::f16).values(name) == Converted(checkpoint).values(name));
    checkpoint.config["num_local_experts"] = "256";
    checkpoint.config["intermediate_size"] = "65536";
    CHECK(usual_type(checkpoint) == "Q8_0");
    CHECK(usual_type(TinyCheckpoint("LlamaForCausalLM")) == "Q8_0");
}

TEST_CASE("Llama 3's RoPE scaling slows the long waves alone") {
    TinyCheckpoint checkpoint("LlamaForCausalLM");
    checkpoint.config["rope_scaling"] = R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                                            "high_freq_factor": 4, "original_max_position_embeddings": 256})";
    // The eight pairs turn 40.7, 10.5, 2.725, 0.70 ... times in 256 positions. The third is 57.5 % of the way up.
    const Values divisors = Converted(checkpoint).values("rope_freqs.weight");
    REQUIRE(divisors.size() == 8);
    CHECK(divisors[2] == doctest::Approx(1 / (0.575 + 0.425 / 8)).epsilon(1e-3));
    CHECK(divisors == Values{1, 1, divisors[2], 8, 8, 8, 8, 8});
}

TEST_CASE("neither the stored type nor sharding changes the result") {
    TinyCheckpoint checkpoint("MixtralForCausalLM");
    const std::string expected = read_file(Converted(checkpoint).path());
    checkpoint.sharded = true;
    for (const char* dtype : {"BF16", "F16", "F32"}) {
        checkpoint.dtype = dtype;
        CHECK((read_file(Converted(checkpoint).path()) == expected));
    }
}

TEST_CASE("Q8_0 rounds to the nearest step, and spares norms, routers and ragged rows") {
    constexpr size_t block = 32;
    constexpr int64_t ragged_width = 1100;  // Also makes a matrix larger than the converter's buffer.
    TinyCheckpoint checkpoint("GraniteMoeForCausalLM", ragged_width);
    std::fill_n(checkpoint.tensors.at("model.embed_tokens.weight").values.begin(), block, 0);
    const Converted exact(checkpoint, WeightType::f32);
    const Converted rounded(checkpoint, WeightType::q8_0);
    CHECK(exact.values("blk.0.ffn_down_exps.weight") ==
          checkpoint.tensors.at("model.layers.0.block_sparse_moe.output_linear.weight").values);
    for (const TensorInfo& tensor : rounded.file().tensors()) {
        CAPTURE(tensor.name);
        const Values expected = exact.values(tensor.name);
        const Values actual = rounded.values(tensor.name);
        if (tensor.shape.size() == 1 || tensor.shape[0] == ragged_width || tensor.name.ends_with("gate_inp.weight")) {
            CHECK(actual == expected);
            continue;
        }
        CHECK(tensor.type == WeightType::q8_0);
        size_t far_values = 0;
        for (size_t first = 0; first < expected.size(); first += block) {
            const auto [least, most] = std::minmax_element(&expected[first], &expected[first] + block);
            const float largest = std::max(-*least, *most);
            const float bound = largest / 127 / 2 + largest / 2048;  // Half a step, and the scale's own rounding.
            for (size_t i = first; i < first + block; ++i) {
                far_values += std::abs(actual[i] - expected[i]) <= bound ? 0 : 1;
            }
        }
        CHECK(far_values == 0);
    }
}

TEST_CASE("a setting that is absurd, or that GGUF would lose, is refused") {
    const auto check = [](const char* key, const char* value, const std::string& words) {
        TinyCheckpoint checkpoint("Qwen3MoeForCausalLM");
        checkpoint.config[key] = value;
        check_unconvertible(checkpoint.files(), words);
    };
    check("architectures", R"(["MambaForCausalLM"])", "Conversion knows GraniteMoeForCausalLM, LlamaForCausalLM");
    check("architectures", "[]", "expected the name of a model class");
    check("hidden_size", "null", "config.json: hidden_size is missing");
    check("hidden_size", R"("64")", R"(hidden_size is "64"; expected a whole number)");
    check("hidden_size", "{", "config.json cannot be read as JSON");
    check("vocab_size", "1000000000000", "vocab_size is 1000000000000; expected a whole number from 1 to");
    check("num_attention_heads", "0", "num_attention_heads is 0");
    check("num_key_value_heads", "3", "expected a divisor of the 4 attention heads");
    check("num_experts_per_tok", "4", "is 4; expected a whole number from 1 to 3");
    check("head_dim", "15", "expected a positive even number");
    check("rms_norm_eps", "-1", "expected a positive number");
    check("hidden_act", R"("gelu")", R"(hidden_act is "gelu"; expected "silu")");
    check("attention_bias", "true", "attention_bias is true");
    check("norm_topk_prob", "false", "norm_topk_prob is false");
    check("sliding_window", "128", "expected attention over the whole context");
    check("partial_rotary_factor", "0.5", "partial_rotary_factor is 0.5");
    check("rope_scaling", R"({"type": "yarn"})", R"(type is "yarn")");
    check("quantization_config", R"({"quant_method": "awq"})", "quantised with AWQ");
    check("quantization_config", R"({"quant_method": "fp8"})", "weight_block_size is missing");
    check("quantization_config", R"({"quant_method": "fp8", "weight_block_size": [0, 8]})", "size[0] is 0");
    check("mlp_only_layers", "[0]", "experts in every layer");
    check("decoder_sparse_step", "2", "experts in every layer");
}

TEST_CASE("weights that do not fit the configuration are refused") {
    TinyCheckpoint checkpoint("LlamaForCausalLM");
    std::string words;
    SUBCASE("missing") {
        checkpoint.tensors.erase("model.layers.1.mlp.up_proj.weight");
        words = "lacks the tensor model.layers.1.mlp.up_proj.weight";
    }
    SUBCASE("left over") {
        checkpoint.config["num_hidden_layers"] = "1";
        words = "has a tensor model.layers.1.";
    }
    SUBCASE("transposed") {
        checkpoint.add_tensor("model.layers.0.mlp.up_proj.weight", {hidden, width});
        words = "has the shape [64, 96], expected [96, 64]";
    }
    SUBCASE("not a number") {
        checkpoint.tensors.at("lm_head.weight").values[5] = std::numeric_limits<float>::quiet_NaN();
        words = "lm_head.weight is damaged";
    }
    SUBCASE("beyond the range of a block's scale") {
        checkpoint.tensors.at("lm_head.weight").values[5] = -1e8F;
        words = "lm_head.weight is damaged";
    }
    check_unconvertible(checkpoint.files(), words);
}

}  // namespace
}  // namespace moe::test
