// The syntaxes of answers. `calls_test.cpp` has what must not be delivered.
#include <fmt/format.h>

#include "tests/text/answers.h"

namespace moe::test {
namespace {

constexpr auto reasoning = AnswerParser::Start::reasoning;

Answer called(const std::string& arguments) {
    return {"", "", {{"f", arguments}}};
}

TEST_CASE("reasoning is parted from the answer") {
    check_at_every_cut({
        as_text("  Plain, with a < b.\n"),
        {"\n<think>\nHm é.\n\nSo.\n</think>\n\n  Yes.", {"Hm é.\n\nSo.", "  Yes."}},
        {"Hm.\n</think>\n\nClose it with </think>.", {"Hm.", "Close it with </think>."}, reasoning},
        {"It ends at `</think>`, so.</think>`a`", {"It ends at `</think>`, so.", "`a`"}, reasoning},
        {"<think>Twice.</think>\n", {"Twice.", ""}, reasoning},
        {"Never closed </thi", {"Never closed </thi", ""}, reasoning},
        as_text("Write <think> first."),
    });
}

TEST_CASE("with no tools, nothing is a call") {
    AnswerParser parser({}, Json(), AnswerParser::Start::turn);
    Answer answer;
    answer.add(parser.push(tagged_call("")));
    CHECK(answer == Answer{"", tagged_call("")});
}

TEST_CASE("Qwen's XML calls") {
    const std::string call = tagged_call(tagged_value("text", "a"));
    const Answer::Call made = {"f", R"({"text":"a"})"};
    const std::string open = "<tool_call>\n<function=f>\n";
    check_at_every_cut({
        {"Hm.\n</think>\n\nOne moment:\n\n" + call + "\n" + call, {"Hm.", "One moment:", {made, made}}, reasoning},
        {"Bare.\n<function=g>\n</function>\n</tool_call>", {"", "Bare.", {{"g", "{}"}}}},
        {tagged_call(tagged_value("text", "\n  \"é\" \\ </parameter> </function>\t\n") + tagged_value("note", "")),
         called(R"({"text":"\n  \"é\" \\ </parameter> </function>\t\n","note":""})")},
        {open + tagged_value("text", "a") + "</tool_call>", called(made.arguments)},
        {open + tagged_value("text", "a") + "</function>", called(made.arguments)},
        {tagged_call("<parameter=text>\na\n"), called(made.arguments)},
    });
}

TEST_CASE("a value takes the type of its schema, and never changes") {
    const std::string digits(30, '7');
    const std::vector<std::array<std::string, 3>> values = {
        {"text", "12", "\"12\""},
        {"text", "null", "\"null\""},
        {"count", "3.0", "3"},
        {"count", "3.5", "3.5"},
        {"count", "many", "\"many\""},
        {"count", digits, digits},
        {"ratio", "1.10", "1.10"},
        {"flag", "True", "true"},
        {"list", "[1.10, \"b\", " + digits + "]", "[1.10,\"b\"," + digits + "]"},
        {"map", "{\"k\": None}", R"({"k":null})"},
        {"note", "None", "\"None\""},
        {"note", "null", "null"},
        {"size", " 7 ", "7"},
        {"code", "1", "\"1\""},
        {"loop", "5", "5"},
        {"any", "1.10", "\"1.10\""},
        {"any", "2.0", "\"2.0\""},
        {"any", "1e3", "\"1e3\""},
        {"any", "007", "\"007\""},
        {"any", digits, '"' + digits + '"'},
        {"any", "True", "\"True\""},
        {"any", "1.5", "1.5"},
        {"any", "[true]", "[true]"},
        {"undeclared", "x y", "\"x y\""},
    };
    for (const auto& [key, text, json] : values) {
        check_at_every_cut({{tagged_call(tagged_value(key, text)), called(fmt::format("{{\"{}\":{}}}", key, json))}});
    }
    check_at_every_cut(
        {{json_call(R"({"name": "f", "parameters": {"count": "3", "text": 1.10, "flag": False, )"
                    R"("code": null, "note": "None", "any": )" +
                    digits + ",}}"),
          called(R"({"count":3,"text":"1.10","flag":false,"code":null,"note":"None","any":)" + digits + "}")}});
}

TEST_CASE("Qwen's and Granite's JSON calls") {
    const Answer::Call empty = {"f", "{}"};
    check_at_every_cut({
        {"<think>\nHm.\n</think>\n\nText.\n" + json_call(R"({"name": "f", "arguments": {}})") + "\n" +
             json_call(R"({"name":"f"})"),
         {"Hm.", "Text.", {empty, empty}}},
        {json_call(R"({"name": "f", "arguments": {"text": "\u00e9\ud83d\n\"}</tool_call>\d", "map": {"a": ["}"]}}})"),
         called(R"({"text":"\u00e9\ud83d\n\"}</tool_call>\\d","map":{"a":["}"]}})")},
        {json_call("{\"name\": \"f\", \"arguments\": {\"text\": \"a\nb\"}"), called(R"({"text":"a\nb"})")},
        {json_call(R"({"name": "f", "arguments": {"count": 1}}})"), called(R"({"count":1})")},
        {json_call(R"({"name": "f", "arguments": "{\"count\": 1}"})"), called(R"({"count":1})")},
        {json_call(R"({"arguments": {"count": 1}, "name": "f"})"), called(R"({"count":1})")},
        {R"(<tool_call>{"name": "f", "arguments": {"count": 1}})", called(R"({"count":1})")},
        {R"(<|tool_call|>[{"name": "f", "arguments": {}}, {"arguments": {}, "name": "f"}])", {"", "", {empty, empty}}},
    });
}

TEST_CASE("calls recorded from Granite 3.1 1B-A400M, which opens them as Qwen does and names the tool last") {
    const std::string oslo = R"(<tool_call>[{"arguments": {"city": "Oslo"}, "name": "get_weather"})";
    AnswerParser parser({CallSyntax::granite}, Json::parse(R"([{"function": {"name": "get_weather"}}])"),
                        AnswerParser::Start::turn);
    Answer answer;
    answer.add(parser.push(oslo + R"(, {"arguments": {"city": "Zürich"}, "name": "get_weather"}])"));
    answer.add(parser.finish(false));
    CHECK(show(answer) == R"([][] get_weather{"city":"Oslo"} get_weather{"city":"Zürich"})");
}

TEST_CASE("GLM's and MiniMax's calls") {
    const Answer both = {"Hm.", "Text.", {{"f", R"({"text":"a\n<b>","list":[1]})"}, {"g", "{}"}}};
    check_at_every_cut({
        {"\n<think>Hm.</think>\nText.\n<tool_call>f\n<arg_key>text</arg_key>\n<arg_value>a\n<b></arg_value>\n"
         "<arg_key>list</arg_key>\n<arg_value>[1]</arg_value>\n</tool_call>\n<tool_call>g\n</tool_call>",
         both},
        {"Run\n```\nls\n```<tool_call>f<arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
         {"", "Run\n```\nls\n```", {{"f", R"({"count":2})"}}}},
        as_text("A <tool_call> tag opens one."),
        {"Hm.\n</think>\n\nText.\n<minimax:tool_call>\n<invoke name=\"f\">\n<parameter "
         "name=\"text\">a\n<b></parameter>\n"
         "<parameter name=\"list\">[1]</parameter>\n</invoke>\n<invoke name=\"g\">\n</invoke>\n</minimax:tool_call>",
         both, reasoning},
    });
}

TEST_CASE("gpt-oss's channels") {
    const std::string analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    const std::string to = "<|channel|>commentary to=functions.";
    const Answer::Call made = {"f", R"({"count":1})"};
    check_at_every_cut(
        {
            {analysis + "<|channel|>final<|message|>Yes <b>.", {"Hm.", "Yes <b>."}},
            {analysis + analysis + "<|chan", {"Hm.\n\nHm.", ""}},
            {analysis + to + "f <|constrain|>json<|message|>{\"count\":1}", {"Hm.", "", {made}}},
            {to + "fjson<|message|>{\"count\":1}", {"", "", {made}}},
            {"<|channel|>commentary<|message|>First.<|end|><|start|>assistant to=functions.f<|channel|>commentary json"
             "<|message|>{\"count\": \"1\"}",
             {"", "First.", {made}}},
            {to + R"(f<|message|>{"text": "a<|end|><|start|>b"}<|end|>)", called(R"({"text":"a<|end|><|start|>b"})")},
            {to + R"(f<|message|>{"text": "rm -r /)", {"", R"({"text": "rm -r /)"}},
            {to + R"(f<|message|>{"text": "a" b"})", {"", R"({"text": "a" b"})"}},
            {to + "other<|message|>{}", {"", "{}"}},
            {"<|channel|>analysis to=python<|message|>print(1)", {"print(1)", ""}},
            as_text("No header."),
        },
        CallSyntax::harmony);
}

TEST_CASE("where gpt-oss's markers are tokens, their letters are only text") {
    AnswerParser parser({CallSyntax::harmony, true}, tools(), AnswerParser::Start::turn);
    Answer answer;
    answer.add(parser.push_control("<|channel|>"));
    answer.add(parser.push("final"));
    answer.add(parser.push_control("<|message|>"));
    const std::string quoted = "It reads <|end|><|start|>assistant to=functions.g<|message|>{}";
    for (size_t start = 0; start < quoted.size(); start += 3) {
        answer.add(parser.push(quoted.substr(start, 3)));
    }
    answer.add(parser.finish(false));
    CHECK(show(answer) == "[][" + quoted + "]");
}

TEST_CASE("a control token is hidden in prose, and kept in a value") {
    AnswerParser parser({}, tools(), AnswerParser::Start::turn);
    Answer answer;
    for (const char* text : {"So", ".<tool_call>\n<function=f>\n<parameter=text>\na"}) {
        answer.add(parser.push(text));
        answer.add(parser.push_control("<|im_start|>"));
    }
    answer.add(parser.push("\n</parameter>\n</function>\n</tool_call>"));
    answer.add(parser.finish(false));
    CHECK(show(answer) == R"([][So.] f{"text":"a<|im_start|>"})");
}

TEST_CASE("what the prompt dictates is not given back") {
    const auto after = [](AnswerParser::Start start, const char* begun, const char* text) {
        AnswerParser parser({}, tools(), start);
        parser.skip(begun);
        Answer answer;
        answer.add(parser.push(text));
        answer.add(parser.finish(false));
        return show(answer);
    };
    constexpr auto content = AnswerParser::Start::content;
    CHECK(after(content, "It is", " Oslo.") == "[][ Oslo.]");
    CHECK(after(content, "1.\n", "\n2.") == "[][\n2.]");
    CHECK(after(content, "a <", " b") == "[][ b]");
    CHECK(after(reasoning, "Let me", " see.</think>\nYes.") == "[ see.][Yes.]");
    CHECK(after(reasoning, "\n</think>\n\n<tool_call>\n<function=", "g>\n</function>\n</tool_call>") == "[][] g{}");
}

}  // namespace
}  // namespace moe::test
