#include "libmoe/text/answer_parser.h"

#include <doctest/doctest.h>

#include <random>

#include "libmoe/text/json.h"

namespace moe::test {
namespace {

using enum CallSyntax;

const Json& tools() {
    static const Json list = Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {
        "$defs": {"Size": {"type": "integer"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}},
        "properties": {
            "text": {"type": "string"}, "count": {"type": "integer"}, "ratio": {"type": "number"},
            "flag": {"type": "boolean"}, "list": {"type": "array"}, "map": {"type": "object"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "size": {"$ref": "#/$defs/Size"},
            "code": {"enum": ["1", "2"]}, "loop": {"$ref": "#/$defs/Loop"}}}}}])");
    return list;
}

struct Output {
    CallSyntax syntax;
    bool starts_in_reasoning;
    std::string text;
    Answer expected;
    bool is_cut_short = false;
};

Answer parse(const Output& output, const std::vector<size_t>& cuts) {
    AnswerParser parser({output.syntax, output.syntax == harmony}, tools(), output.starts_in_reasoning);
    Answer answer;
    size_t start = 0;
    for (const size_t cut : cuts) {
        answer.add(parser.push(output.text.substr(start, cut - start)));
        start = cut;
    }
    answer.add(parser.push(output.text.substr(start)));
    answer.add(parser.finish(output.is_cut_short));
    return answer;
}

std::string show(const Answer& answer) {
    std::string text = "[" + answer.reasoning + "][" + answer.content + "]";
    for (const Answer::Call& call : answer.calls) {
        text += " " + call.name + call.arguments;
    }
    return text;
}

std::vector<size_t> every_byte(const Output& output) {
    std::vector<size_t> cuts(output.text.size());
    std::iota(cuts.begin(), cuts.end(), 0);
    return cuts;
}

void check_at_every_cut(const std::vector<Output>& outputs) {
    for (const Output& output : outputs) {
        CAPTURE(output.text);
        const std::string expected = show(output.expected);
        CHECK(show(parse(output, every_byte(output))) == expected);
        for (const size_t cut : every_byte(output)) {
            CAPTURE(cut);
            REQUIRE(show(parse(output, {cut})) == expected);
        }
    }
}

TEST_CASE("reasoning is parted from the answer") {
    check_at_every_cut({
        {none, false, "  Plain, with a < b.\n", {"", "  Plain, with a < b.\n"}},
        {none, false, "\n<think>\nHm é.\n\nSo.\n</think>\n\n  Yes.", {"Hm é.\n\nSo.", "  Yes."}},
        {none, true, "Hm.\n</think>\n\nClose it with </think>.", {"Hm.", "Close it with </think>."}},
        {none, true, "<think>Twice.</think>\n", {"Twice.", ""}},
        {none, true, "Never closed </thi", {"Never closed </thi", ""}},
        {none, false, "Write <think> first.", {"", "Write <think> first."}},
        {none, false, "<tool_call>\n<function=f>", {"", "<tool_call>\n<function=f>"}},
    });
}

TEST_CASE("Qwen's XML calls") {
    const std::string open = "<tool_call>\n<function=f>\n";
    const std::string close = "</function>\n</tool_call>";
    const auto value = [](const std::string& key, const std::string& text) {
        return "<parameter=" + key + ">\n" + text + "\n</parameter>\n";
    };
    const std::string call = open + value("text", "a") + close;
    const Answer::Call called = {"f", R"({"text":"a"})"};
    check_at_every_cut({
        {qwen_xml,
         true,
         "Hm.\n</think>\n\nOne moment.\n\n" + call + "\n" + call,
         {"Hm.", "One moment.", {called, called}}},
        {qwen_xml, true, "Not closed.\n" + call, {"Not closed.", "", {called}}},
        {qwen_xml, true, "Closed late.\n" + call + "\n</think>\n\nDone.", {"Closed late.", "Done.", {called}}},
        {qwen_xml, true, "I use <tool_call> tags.</think>No.", {"I use <tool_call> tags.", "No."}},
        {qwen_xml, false, "Bare.\n<function=g>\n" + close, {"", "Bare.", {{"g", "{}"}}}},
        {qwen_xml,
         false,
         open + value("text", "12") + value("count", "3.0") + value("ratio", "0.5") + value("flag", "True") +
             value("list", "[1, \"b\"]") + value("map", "{\"k\": null}") + value("note", "None") +
             value("size", " 7 ") + value("code", "1") + value("loop", "5") + value("other", "x y") + close,
         {"",
          "",
          {{"f", R"({"text":"12","count":3,"ratio":0.5,"flag":true,"list":[1,"b"],"map":{"k":null},)"
                 R"("note":null,"size":7,"code":"1","loop":5,"other":"x y"})"}}}},
        {qwen_xml,
         false,
         open + value("text", "\n  \"é\" \\ </parameter> </function>\t\n") + value("note", "") + close,
         {"", "", {{"f", R"({"text":"\n  \"é\" \\ </parameter> </function>\t\n","note":""})"}}}},
        {qwen_xml, false, open + value("count", "many") + close, {"", "", {{"f", R"({"count":"many"})"}}}},
        {qwen_xml,
         false,
         open + "<parameter=text>\na\n<parameter=count>\n1\n" + close,
         {"", "", {{"f", R"({"text":"a","count":1})"}}}},
        {qwen_xml, false, open + value("text", "a") + "</tool_call>", {"", "", {called}}},
        {qwen_xml, false, open + "<parameter=text>\na", {"", "", {called}}},
        {qwen_xml, false, open + "<parameter=text>\na", {"", "", {{"f", R"({"text":"a)"}}}, true},
        {qwen_xml, false, open + value("text", "a") + "<parameter=cou", {"", "", {{"f", R"({"text":"a")"}}}, true},
        {qwen_xml, false, "So.\n<tool_call>\n<functi", {"", "So.\n"}, true},
    });
}

TEST_CASE("Qwen's and Granite's JSON calls") {
    const auto call = [](const std::string& json) { return "<tool_call>\n" + json + "\n</tool_call>"; };
    const auto called = [](const std::string& arguments) { return Answer{"", "", {{"f", arguments}}}; };
    const Answer::Call empty = {"f", "{}"};
    check_at_every_cut({
        {qwen_json,
         false,
         "<think>\nHm.\n</think>\n\nText.\n" + call(R"({"name": "f", "arguments": {}})") + "\n" +
             call(R"({"name":"f"})"),
         {"Hm.", "Text.", {empty, empty}}},
        {qwen_json, false,
         call(R"({"name": "f", "arguments": {"text": "\u00e9\ud83d\ude42\n\"}</tool_call>\d", "map": {"a": ["}"]}}})"),
         called(R"({"text":"é🙂\n\"}</tool_call>\\d","map":{"a":["}"]}})")},
        {qwen_json, false,
         call(R"({"name": "f", "parameters": {"count": "3", "text": 4, "flag": False, "code": null,}})"),
         called(R"({"count":3,"text":"4","flag":false,"code":null})")},
        {qwen_json, false, call("{\"name\": \"f\", \"arguments\": {\"text\": \"a\nb\"}"), called(R"({"text":"a\nb"})")},
        {qwen_json, false, call(R"({"name": "f", "arguments": "{\"count\": 1}"})"), called(R"({"count":1})")},
        {qwen_json, false, call(R"({"arguments": {"count": 1}, "name": "f"})"), called(R"({"count":1})")},
        {qwen_json, false, call(R"({"arguments": [1]})"), {"", call(R"({"arguments": [1]})")}},
        {qwen_json, false, call("not JSON"), {"", call("not JSON")}},
        {qwen_json, false, R"(<tool_call>{"name": "f", "arguments": {"count": 1)", called(R"({"count":1})")},
        {qwen_json, false, R"(<tool_call>{"name": "f", "arguments": {"text": "ab)", called(R"({"text":"ab)"), true},
        {granite,
         false,
         R"(<|tool_call|>[{"name": "f", "arguments": {}}, {"arguments": {}, "name": "f"}])",
         {"", "", {empty, empty}}},
    });
}

TEST_CASE("calls recorded from Granite 3.1 1B-A400M, which opens them as Qwen does and names the tool last") {
    const std::string oslo = R"(<tool_call>[{"arguments": {"city": "Oslo"}, "name": "get_weather"})";
    const Answer::Call first = {"get_weather", R"({"city":"Oslo"})"};
    check_at_every_cut({
        {granite, false, oslo + "]", {"", "", {first}}},
        {granite,
         false,
         oslo + R"(, {"arguments": {"city": "Zürich"}, "name": "get_weather"}])",
         {"", "", {first, {"get_weather", R"({"city":"Zürich"})"}}}},
    });
}

TEST_CASE("GLM's and MiniMax's calls") {
    const Answer::Call both = {"f", R"({"text":"a\n<b>","list":[1]})"};
    check_at_every_cut({
        {glm,
         false,
         "\n<think>Hm.</think>\nText.\n<tool_call>f\n<arg_key>text</arg_key>\n<arg_value>a\n<b></arg_value>\n"
         "<arg_key>list</arg_key>\n<arg_value>[1]</arg_value>\n</tool_call>\n<tool_call>g\n</tool_call>",
         {"Hm.", "Text.", {both, {"g", "{}"}}}},
        {glm,
         true,
         "Hm.</think><tool_call>f<arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
         {"Hm.", "", {{"f", R"({"count":2})"}}}},
        {glm, false, "A <tool_call> tag opens one.", {"", "A <tool_call> tag opens one."}},
        {minimax,
         true,
         "Hm.\n</think>\n\nText.\n<minimax:tool_call>\n<invoke name=\"f\">\n<parameter "
         "name=\"text\">a\n<b></parameter>\n"
         "<parameter name=\"list\">[1]</parameter>\n</invoke>\n<invoke name=\"g\">\n</invoke>\n</minimax:tool_call>",
         {"Hm.", "Text.", {both, {"g", "{}"}}}},
    });
}

TEST_CASE("gpt-oss's channels") {
    const std::string analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    const Answer::Call called = {"f", R"({"count":1})"};
    check_at_every_cut({
        {harmony, false, analysis + "<|channel|>final<|message|>Yes <b>.", {"Hm.", "Yes <b>."}},
        {harmony, false, analysis + analysis + "<|chan", {"Hm.\n\nHm.", ""}, true},
        {harmony,
         false,
         analysis + "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"count\":1}",
         {"Hm.", "", {called}}},
        {harmony,
         false,
         "<|channel|>commentary<|message|>First.<|end|><|start|>assistant to=functions.f<|channel|>commentary json"
         "<|message|>{\"count\": \"1\"}",
         {"", "First.", {called}}},
        {harmony, false, "No header.", {"", "No header."}},
    });
}

TEST_CASE("a long string argument streams before its call ends") {
    AnswerParser parser({qwen_xml}, tools(), false);
    Answer answer;
    answer.add(parser.push("<tool_call>\n<function=f>\n<parameter=text>\nfirst line\nsecond"));
    CHECK(show(answer) == R"([][] f{"text":"first line\nsecond)");
}

TEST_CASE("any jumble of markup parses alike however it is cut, and its arguments are JSON") {
    const std::vector<std::string> words = {"<think>",
                                            "</think>",
                                            "<tool_call>",
                                            "</tool_call>",
                                            "<function=f>",
                                            "</function>",
                                            "<parameter=text>",
                                            "<parameter=count>",
                                            "</parameter>",
                                            "<tool_call>f",
                                            "<arg_key>text</arg_key><arg_value>",
                                            "</arg_value>",
                                            "<invoke name=\"f\">",
                                            "<parameter name=\"list\">",
                                            "</invoke>",
                                            R"(<tool_call>{"name": "f", "arguments": )",
                                            R"(<tool_call>{"arguments": )",
                                            R"(, "name": "f")",
                                            R"({"text": ")",
                                            R"("count":)",
                                            "<|channel|>analysis",
                                            " to=functions.f",
                                            "<|message|>",
                                            "<|end|>",
                                            "\n",
                                            " ",
                                            "\"",
                                            "\\",
                                            "\\ud83d",
                                            "{",
                                            "}",
                                            "[",
                                            "]",
                                            ",",
                                            "<",
                                            "1",
                                            "é"};
    std::mt19937 random(1);
    size_t calls = 0;
    for (int round = 0; round < 6000; ++round) {
        Output output = {static_cast<CallSyntax>(1 + round % 6), random() % 2 == 0, "", {}};
        for (unsigned count = random() % 24; count > 0; --count) {
            output.text += words[random() % words.size()];
        }
        CAPTURE(output.text);
        CAPTURE(round);
        const Answer whole = parse(output, {});
        REQUIRE(show(parse(output, every_byte(output))) == show(whole));
        for (const Answer::Call& call : whole.calls) {
            REQUIRE(Json::parse(call.arguments, nullptr, false).is_object());
            ++calls;
        }
    }
    CHECK(calls > 1000);
}

}  // namespace
}  // namespace moe::test
