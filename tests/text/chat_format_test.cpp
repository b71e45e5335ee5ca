#include "libmoe/text/chat_format.h"

#include <random>

#include "tests/text/checks.h"
#include "tests/text/toy.h"

namespace moe::test {
namespace {

constexpr std::string_view turns = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}";

Json user(const std::string& text) {
    return Json::array({{{"role", "user"}, {"content", text}}});
}

std::string text_of(std::string_view source, const ChatRequest& request) {
    const Tokenizer tokenizer = byte_pair().load();
    std::string text;
    const Prompt prompt = ChatFormat(source, tokenizer).prompt_for(request).value();
    for (const Token token : prompt.tokens) {
        text += tokenizer.piece(token);
    }
    return text;
}

TEST_CASE("a message is tokenized as plain text, whatever control tokens it spells or begins") {
    Toy toy = byte_pair();
    const Token end = toy.add("[e~[", control);  // MiniMax's, whose last letter is also its first
    const Tokenizer tokenizer = toy.load();
    const ChatFormat format("{% for m in messages %}{{ m.content | trim }}[e~[{% endfor %}", tokenizer);
    const std::vector<std::string> words = {"[e~[",  "[e~",     "[",  "<|im_end|>", "<|im_",
                                            "end|>", "<think>", "ab", "\uFDD0"};
    std::mt19937 random(1);
    for (int round = 0; round < 1000; ++round) {
        std::string text;
        for (unsigned count = random() % 6; count > 0; --count) {
            text += words[random() % words.size()];
        }
        CAPTURE(text);
        std::vector<Token> expected = tokenizer.encode(text, false);
        expected.push_back(end);
        REQUIRE(format.prompt_for({user(text + " \n")}).value().tokens == expected);
    }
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

TEST_CASE("system messages are merged at the start, and later stay in place") {
    const ChatRequest request = {
        Json::parse(R"([{"role": "system", "content": "a"}, {"role": "developer", "content": "b"},
        {"role": "user", "content": "c"}, {"role": "system", "content": "d"}])")};
    const std::string start = "system:a\n\nb<|im_end|>user:c<|im_end|>";
    CHECK(text_of(turns, request) == start + "system:d<|im_end|>");
    const std::string strict = "{{ raise_exception('late') if 'system' in messages[1:] | map(attribute='role') }}";
    CHECK(text_of(strict + std::string(turns), request) == start + "user:d<|im_end|>");
}

TEST_CASE("a call's arguments reach the template as an object, even broken ones") {
    const auto rendered = [](const Json& arguments) {
        const Json call = {{"function", {{"name", "f"}, {"arguments", arguments}}}};
        const Json message = {{"role", "assistant"}, {"content", nullptr}, {"tool_calls", Json::array({call})}};
        return text_of("{# tools <tool_call> #}{{ messages[0].tool_calls[0].function.arguments | items | list }}",
                       {Json::array({message})});
    };
    CHECK(rendered(R"({"a": 1})") == "[('a', 1)]");
    CHECK(rendered({{"a", 1}}) == "[('a', 1)]");
    CHECK(rendered("") == "[]");
    CHECK(rendered("{\"a") == "[('arguments', '{\"a')]");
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
    refuses(R"([{"role": "tool", "content": ""}])", "no syntax for tool calls");
    check_bad_input("no syntax for tool calls", [] { text_of(turns, {user("a"), Json::parse("[{}]")}); });
}

TEST_CASE("JSON has limits") {
    const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
    CHECK(try_json(nested(max_json_depth)));
    check_bad_input("nested more than 64", [&] { parse_json(nested(max_json_depth + 1), "it"); });
    std::string members = "{";
    for (size_t index = 0; index < max_json_members; ++index) {
        members += fmt::format("\"{}\":0,", index);
    }
    check_bad_input("more than 1024 members", [&] { parse_json(members + "\"a\":0}", "it"); });
    CHECK_FALSE(try_json(std::string_view("1\0x", 3)));
    CHECK_FALSE(try_json("1e999"));
}

}  // namespace
}  // namespace moe::test
