// Runs the parser of answers over a model's output, cut in various ways.
#pragma once

#include <doctest/doctest.h>

#include <numeric>

#include "libmoe/json/json.h"
#include "libmoe/text/answer_parser.h"

namespace moe::test {

inline const Json& tools() {
    static const Json list = Json::parse(R"([{"function": {"name": "g"}}, {"function": {"name": "f", "parameters": {
        "$defs": {"Size": {"type": "integer"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}},
        "properties": {
            "text": {"type": "string"}, "count": {"type": "integer"}, "ratio": {"type": "number"},
            "flag": {"type": "boolean"}, "list": {"type": "array"}, "map": {"type": "object"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "size": {"$ref": "#/$defs/Size"},
            "code": {"enum": ["1", "2"]}, "loop": {"$ref": "#/$defs/Loop"}, "any": {}}}}}])");
    return list;
}

struct Output {
    std::string text;
    Answer expected = {};
    AnswerParser::Start start = AnswerParser::Start::turn;
    bool is_cut_short = false;
    std::vector<std::string> stops = {};
};

inline Answer parse(CallSyntax syntax, const Output& output, std::vector<size_t> cuts) {
    AnswerParser parser({syntax}, tools(), output.start);
    parser.stop_at(output.stops);
    Answer answer;
    cuts.push_back(output.text.size());
    for (size_t start = 0; const size_t cut : cuts) {
        if (!parser.has_stopped()) {
            answer.add(parser.push(output.text.substr(start, cut - start)));
        }
        start = cut;
    }
    answer.add(parser.finish(output.is_cut_short && !parser.has_stopped()));
    return answer;
}

inline std::string show(const Answer& answer) {
    std::string text = "[" + answer.reasoning + "][" + answer.content + "]";
    for (const Answer::Call& call : answer.calls) {
        text += " " + call.name + call.arguments;
    }
    return text;
}

inline std::vector<size_t> every_byte(const Output& output) {
    std::vector<size_t> cuts(output.text.size());
    std::iota(cuts.begin(), cuts.end(), 0);
    return cuts;
}

inline void check_at_every_cut(const std::vector<Output>& outputs, CallSyntax syntax = CallSyntax::qwen_xml) {
    for (const Output& output : outputs) {
        CAPTURE(output.text);
        const std::string whole = show(parse(syntax, output, {}));
        CHECK(whole == show(output.expected));
        CHECK(show(parse(syntax, output, every_byte(output))) == whole);
        for (const size_t cut : every_byte(output)) {
            CAPTURE(cut);
            REQUIRE(show(parse(syntax, output, {cut})) == whole);
        }
    }
}

/// An output that must come back as it is.
inline Output as_text(const std::string& text) {
    return {text, {"", text}};
}

inline std::string tagged_value(const std::string& key, const std::string& text) {
    return "<parameter=" + key + ">\n" + text + "\n</parameter>\n";
}

inline std::string tagged_call(const std::string& values, const std::string& name = "f") {
    return "<tool_call>\n<function=" + name + ">\n" + values + "</function>\n</tool_call>";
}

inline std::string json_call(const std::string& json) {
    return "<tool_call>\n" + json + "\n</tool_call>";
}

}  // namespace moe::test
