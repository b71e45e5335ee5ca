// The expected texts are what the makers' own templates give, less any default system message that tells a date.
#include "libmoe/text/builtin_templates.h"

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "libmoe/text/chat_template.h"
#include "tests/text/toy.h"

namespace moe::test {
namespace {

std::string render(const Toy& toy, const std::string& answer, const char* variables = "null") {
    const ChatTemplate chat(builtin_template(toy.settings, toy.load()).source, "<s>", "</s>");
    return chat.render({{"system", "S"}, {"user", "{{ 1 }}"}, {"assistant", answer}, {"user", "U"}}, true,
                       nlohmann::ordered_json::parse(variables));
}

Toy with_token(const std::string& spelling) {
    Toy toy = byte_pair();
    toy.add(spelling, control);
    return toy;
}

constexpr const char* reasoned = "<think>\nWell.\n</think>\n\nA";
constexpr const char* no_thinking = R"({"enable_thinking": false})";

TEST_CASE("the Qwen families get ChatML, without earlier reasoning") {
    const std::string chatml =
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n{{ 1 }}<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
        "<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n";
    CHECK(render(byte_pair(), reasoned) == chatml);
    CHECK(render(byte_pair("qwen35"), reasoned) == chatml + "<think>\n");
    for (const char* family : {"qwen2", "qwen35"}) {
        CHECK(render(byte_pair(family), "A", no_thinking) == chatml + "<think>\n\n</think>\n\n");
    }
}

TEST_CASE("other families are known by a token") {
    CHECK(render(with_token("[gMASK]"), reasoned) ==
          "[gMASK]<sop><|system|>\nS<|user|>\n{{ 1 }}<|assistant|>\n<think></think>\nA<|user|>\nU<|assistant|>");
    CHECK(render(with_token("[gMASK]"), "A", no_thinking).ends_with("U/nothink<|assistant|>\n<think></think>"));
    CHECK(render(with_token("]~b]"), reasoned) ==
          "]~!b[]~b]system\nS[e~[\n]~b]user\n{{ 1 }}[e~[\n]~b]ai\nA[e~[\n]~b]user\nU[e~[\n]~b]ai\n<think>\n");
    CHECK(render(with_token("<|start_of_role|>"), "A")
              .ends_with("<|end_of_role|>A<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>U<|end_of_text|>\n"
                         "<|start_of_role|>assistant<|end_of_role|>"));
    CHECK(render(with_token("<|start_header_id|>"), "A")
              .ends_with("<|end_header_id|>\n\nA<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
                         "<|start_header_id|>assistant<|end_header_id|>\n\n"));
    CHECK(render(with_token("<|channel|>"), "A", R"({"reasoning_effort": "low"})")
              .ends_with("\n\nReasoning: low\n\n# Valid channels: analysis, commentary, final. Channel must be "
                         "included for every message.<|end|><|start|>developer<|message|># Instructions\n\nS\n\n<|end|>"
                         "<|start|>user<|message|>{{ 1 }}<|end|><|start|>assistant<|channel|>final<|message|>A<|end|>"
                         "<|start|>user<|message|>U<|end|><|start|>assistant"));
}

TEST_CASE("Mixtral is known by its experts") {
    Toy toy = sentence_piece();
    toy.settings.set("llama.expert_count", 8);
    CHECK(render(toy, "A") == "<s> [INST] S\n\n{{ 1 }} [/INST] A</s> [INST] U [/INST]");
}

}  // namespace
}  // namespace moe::test
