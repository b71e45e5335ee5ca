// Histories as clients really send them, under templates with the habits of real ones.
#include <doctest/doctest.h>

#include <random>

#include "tests/text/prompts.h"

namespace moe::test {
namespace {

/// `start` comes before the turns, and `calls` are those of message `m` that it shows.
std::string with_calls(const std::string& start = "", const std::string& calls = "m.tool_calls") {
    return "{# <tool_call> #}" + start +
           "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
           "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{% if m.tool_calls %}{% for call in " +
           calls +
           " %}({{ call.function.name }}){% endfor %}{% endif %} {% endfor %}{{ 'a:' if add_generation_prompt }}";
}

std::string shown(const std::vector<Json>& messages, const std::string& source = with_calls()) {
    return text_of(source, {messages});
}

Json offering(const std::string& parameters = "{}") {
    return Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": )" + parameters + "}}]");
}

TEST_CASE("results reach the template in the order of their calls, however they come") {
    std::vector<Json> results = {result_of("a", "1"), result_of("b", "2"), result_of("c", "3"), result_of("d", "4"),
                                 message("user", "q")};
    std::mt19937 random(1);
    for (int round = 0; round < 20; ++round) {
        std::ranges::shuffle(results, random);
        std::vector<Json> messages = {calling({"a", "b", "c"}), calling({"d"})};
        messages.insert(messages.end(), results.begin(), results.end());
        CHECK(shown(messages) == "a:(a)(b)(c) t:1 t:2 t:3 a:(d) t:4 u:q a:");
    }
}

TEST_CASE("results whose ids are missing, repeated, replaced or stale") {
    const Json both = calling({"a", "b"});
    CHECK(shown({both, result_of("b", "2")}) == "a:(a)(b) t:This call has no result. t:2 a:");
    CHECK(shown({both, message("tool", "2"), result_of("a", "1")}) == "a:(a)(b) t:1 t:2 a:");
    CHECK(shown({both, result_of("x", "1"), result_of("y", "2")}) == "a:(a)(b) t:1 t:2 a:");
    CHECK(shown({calling({"a", "a"}), result_of("a", "1"), result_of("a", "2"), result_of("a", "3")}) ==
          "a:(a)(a) t:1 t:2\n\n3 a:");
    CHECK(shown({calling({"a"}), both, result_of("b", "2"), result_of("a", "1")}) == "a:(a) a:(a)(b) t:1 t:2 a:");
    CHECK(shown({result_of("x", "0"), calling({"a"}), result_of("a", "1")}) ==
          "u:The result of an earlier tool call:\n0 a:(a) t:1 a:");
    CHECK(text_of(with_calls(), {Json::parse(R"([{"role": "assistant", "function_call": {"name": "a", "arguments": ""}},
                                                {"role": "function", "name": "a", "content": "1"}])")}) ==
          "a:(a) t:1 a:");
}

TEST_CASE("a template that shows one call of a message gets a message for each") {
    CHECK(shown({calling({"a", "b"}), result_of("b", "2"), result_of("a", "1")}, with_calls("", "m.tool_calls[:1]")) ==
          "a:(a) t:1 a:(b) t:2 a:");
}

TEST_CASE("a call's arguments reach the template as an object, even broken ones") {
    const auto rendered = [](const Json& arguments) {
        Json caller = calling({"f"});
        caller["tool_calls"][0]["function"]["arguments"] = arguments;
        const std::string text =
            shown({caller}, with_calls("{% for m in messages if m.tool_calls %}"
                                       "{{ m.tool_calls[0].function.arguments | items | list }}{% endfor %}"));
        return text.substr(0, text.rfind("a:(f)"));
    };
    CHECK(rendered(R"({"a": 1})") == "[('a', 1)]");
    CHECK(rendered({{"a", 1}}) == "[('a', 1)]");
    CHECK(rendered("") == "[]");
    CHECK(rendered("{\"a") == "[('arguments', '{\"a')]");
}

TEST_CASE("each message gets a role that the template takes in that place") {
    const auto refusing = [](const std::string& condition) {
        return with_calls("{% set roles = messages | map(attribute='role') | list %}{{ raise_exception('no') if " +
                          condition + " }}");
    };
    const std::vector<Json> messages = {message("system", "a"), message("developer", "b"), message("user", "c"),
                                        message("system", "d")};
    CHECK(shown(messages) == "s:a\n\nb u:c s:d a:");
    CHECK(shown(messages, refusing("'system' in roles[1:]")) == "s:a\n\nb u:c u:d a:");
    CHECK(shown(messages, refusing("'system' in roles or roles[:2] == ['user', 'user']")) == "u:a\n\nb\n\nc\n\nd a:");
    const std::vector<Json> compacted = {message("system", "a"), calling({"f"}), result_of("f", "1")};
    CHECK(shown(compacted) == "s:a a:(f) t:1 a:");
    CHECK(shown(compacted, refusing("'user' not in roles")) == "s:a u: a:(f) t:1 a:");
}

TEST_CASE("the parts of a text are joined with a line break") {
    CHECK(text_of(with_calls(), {Json::parse(R"([{"role": "user", "content": [{"type": "text", "text": "a"},
        {"type": "text", "text": ""}, {"type": "input_text", "text": "b"}]}])")}) == "u:a\nb a:");
}

TEST_CASE("a template with no syntax for tools gets them, their calls and their results as text") {
    const Json messages = {message("user", "q"), calling({"f", "f"}), result_of("f", "1"), result_of("f", "2")};
    const std::string text = text_of(turns, {messages, offering()});
    const std::string call = "<tool_call>\n{\"name\":\"f\",\"arguments\":{}}\n</tool_call>";
    CHECK(text.starts_with("system:These tools are available:\n{\"name\":\"f\",\"parameters\":{}}\n"));
    CHECK(text.ends_with(
        "user:q<|im_end|>assistant:" + call + "\n" + call +
        "<|im_end|>user:<tool_response>\n1\n</tool_response>\n\n<tool_response>\n2\n</tool_response><|im_end|>"));
}

TEST_CASE("a template may loop over the tools when there are none") {
    CHECK(shown({message("user", "q")}, with_calls("{% for tool in tools %}{% endfor %}")) == "u:q a:");
    CHECK(shown({message("user", "q")}, with_calls("{{ 'some ' if tools is not none }}")) == "u:q a:");
}

TEST_CASE("a schema that the template cannot print is put more plainly") {
    const std::string source = with_calls(
        "{% for tool in tools or [] %}{{ '' + tool.function.description }}"
        "{% for name, schema in tool.function.parameters.properties.items() %}"
        "{{ name + '=' + schema.description + schema.get('default', '') }} {% endfor %}{% endfor %}");
    const Json tools =
        offering(R"({"properties": {"default": {"enum": [1, 2], "default": 1, "description": "A."}, "b": true}})");
    CHECK(text_of(source, {user("q"), tools}) == "default=A. (default: 1) b= f u:q a:");
}

TEST_CASE("the template gets the nearest effort that it has") {
    const auto given = [](const std::string& start, const char* effort) {
        const std::string text = text_of(with_calls(start + "{{ reasoning_effort }}/{{ enable_thinking }};"),
                                         {.messages = user("q"), .effort = effort});
        return text.substr(0, text.find(';'));
    };
    const std::string strict =
        "{{ raise_exception('no') if reasoning_effort | default('low') not in ['low', 'medium', 'xhigh'] }}";
    CHECK(given(strict, "minimal") == "low/True");
    CHECK(given(strict, "high") == "xhigh/True");
    CHECK(given(strict, "max") == "xhigh/True");
    CHECK(given(strict, "none") == "/False");
    CHECK(given("", "minimal") == "minimal/True");
    const auto harmony = [](const char* effort) {
        return text_of("{# <|channel|> #}{{ reasoning_effort }}{{ messages[-1].content }}",
                       {.messages = user(""), .effort = effort});
    };
    CHECK(harmony("none") == "low");
    CHECK(harmony("xhigh") == "high");
}

TEST_CASE("a last message of the assistant's is continued") {
    const auto ending = [](const Json& last, ChatRequest::Opening opening = ChatRequest::Opening::usual) {
        return text_of(with_calls(), {.messages = {message("user", "q"), last}, .opening = opening});
    };
    CHECK(ending(message("assistant", "It is ")) == "u:q a:It is ");
    CHECK(ending(message("assistant", "")) == "u:q a:");
    CHECK(ending(message("assistant", "<think>\nLet me")) == "u:q a:<think>\nLet me");
    CHECK(ending({{"role", "assistant"}, {"reasoning_content", "Let me"}}) == "u:q a:<think>\nLet me");
    CHECK(ending(calling({"f"})) == "u:q a:(f) a:");
    CHECK(ending(message("assistant", "So."), ChatRequest::Opening::new_turn) == "u:q a:So. a:");
    CHECK(ending(message("user", "r"), ChatRequest::Opening::none) == "u:q u:r ");
}

}  // namespace
}  // namespace moe::test
