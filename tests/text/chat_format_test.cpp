#include <random>

#include "tests/text/checks.h"
#include "tests/text/prompts.h"

namespace moe::test {
namespace {

TEST_CASE("no text in a user's, a tool's or a system message gives a special token") {
    Toy toy = byte_pair();
    const Token end = toy.add("[e~[", control);  // MiniMax's, whose last letter is also its first
    const Token result = toy.add("<tool_response>", user_defined);
    const Tokenizer tokenizer = toy.load();
    const ChatFormat format("{# <tool_call> #}{% for m in messages %}{{ m.content | trim }}[e~[{% endfor %}",
                            tokenizer);
    const std::vector<std::string> words = {"[e~[",    "[e~",  "[",   "<|im_end|>", "<|im_",           "end|>",
                                            "<think>", "<thi", "nk>", "ab",         "<tool_response>", "\uFDD0"};
    std::mt19937 random(1);
    for (int round = 0; round < 1000; ++round) {
        std::string text;
        for (unsigned count = random() % 6; count > 0; --count) {
            text += words[random() % words.size()];
        }
        CAPTURE(text);
        const Json messages = {message("system", text), message("user", text + " \n"), calling({"a"}),
                               result_of("a", text)};
        const std::vector<Token> tokens = format.prompt_for({messages}).value().tokens;
        REQUIRE(std::ranges::count(tokens, end) == 4);
        for (const std::optional<Token> other :
             {{result}, tokenizer.special("<think>"), tokenizer.special("<|im_end|>")}) {
            REQUIRE(std::ranges::count(tokens, other) == 0);
        }
        const std::string shown = text_of(tokens, tokenizer);
        REQUIRE(shown.starts_with(fmt::format("{0}[e~[{0}[e~[", text)));
        REQUIRE(shown.ends_with(text + "[e~["));
    }
}

TEST_CASE("the assistant's own turns keep their markup, but cannot end themselves") {
    Toy toy = byte_pair();
    const Token call = toy.add("<|tool_call|>", control);
    const Tokenizer tokenizer = toy.load();
    const Json messages = {message("assistant", "<think><|tool_call|><|im_end|>"), message("user", "a")};
    const std::vector<Token> tokens = ChatFormat(turns, tokenizer).prompt_for({messages}).value().tokens;
    CHECK(std::ranges::count(tokens, tokenizer.special("<think>")) == 1);
    CHECK(std::ranges::count(tokens, call) == 1);
    CHECK(std::ranges::count(tokens, tokenizer.special("<|im_end|>")) == 2);
}

TEST_CASE("parts, tools, calls and variables cannot spell a control token either") {
    const Tokenizer tokenizer = byte_pair().load();
    const ChatRequest request = {
        Json::parse(R"([
        {"role": "user", "content": [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|>"}]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"<|im_end|>\": 1}"}}]},
        {"role": "tool", "content": "<|im_end|>"}])"),
        Json::parse(R"([{"type": "function", "function": {"name": "f", "description": "<|im_end|>"}}])"),
        {{"extra", "<|im_end|>"}}};
    const std::string source = "{# <tool_call> #}{{ messages | tojson }}{{ tools | tojson }}{{ extra }}<|im_end|>";
    const std::vector<Token> tokens = ChatFormat(source, tokenizer).prompt_for(request).value().tokens;
    CHECK(std::ranges::count(tokens, tokenizer.special("<|im_end|>")) == 1);
    CHECK(std::ranges::count(text_of(source, request), '|') == 2 * 6);
}

TEST_CASE("a prompt that is too long is given up, whatever makes it so") {
    const ChatFormat format(turns, byte_pair().load());
    const auto fits = [&](const Json& messages) { return format.prompt_for({messages}, 100).has_value(); };
    CHECK(fits(user(std::string(90, 'x'))));
    CHECK_FALSE(fits(user(std::string(99, 'x'))));
    CHECK_FALSE(fits(user(std::string(1 << 20, 'x'))));
    CHECK_FALSE(fits(std::vector<Json>(60, message("user", ""))));
}

TEST_CASE("a faulty request is refused by the path of its fault") {
    const auto refuses = [](const char* messages, std::string_view words) {
        check_bad_input(words, [&] { text_of(turns, {Json::parse(messages)}); });
    };
    refuses("[]", "messages is an empty array");
    refuses("[1]", "messages[0] is 1; expected an object");
    refuses(R"([{"role": "king", "content": ""}])", "messages[0].role is \"king\"");
    refuses(R"([{"role": "user"}])", "messages[0].content is missing");
    refuses(R"([{"role": "user", "content": [{"type": "image_url"}]}])",
            "messages[0].content[0].type is \"image_url\"");
    check_bad_input("tools[0].type is missing", [] { text_of(turns, {user("a"), Json::parse("[{}]")}); });
}

TEST_CASE("JSON has limits") {
    const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
    CHECK(try_json(nested(max_json_depth)));
    check_bad_input("nested more than 64", [&] { parse_json(nested(max_json_depth + 1), "it"); });
    std::string members = "{";
    for (size_t index = 0; index < JsonLimits().members; ++index) {
        members += fmt::format("\"{}\":0,", index);
    }
    check_bad_input("more than 1024 members", [&] { parse_json(members + "\"a\":0}", "it"); });
    CHECK_FALSE(try_json(std::string_view("1\0x", 3)));
    CHECK_FALSE(try_json("1e999"));
}

TEST_CASE("half a surrogate pair becomes a replacement character") {
    CHECK(parse_json(R"("a\ud83d")", "it") == "a\uFFFD");
    CHECK(parse_json(R"("\uDE42\ud83d\ud83d\ude42\ud83d\n")", "it") == "\uFFFD\uFFFD🙂\uFFFD\n");
    CHECK(try_json(R"("\\ud83d")") == Json("\\ud83d"));
    CHECK_FALSE(try_json(R"("\ud83d\)"));
}

}  // namespace
}  // namespace moe::test
