// A byte that chooses the syntax, one that sets the size of the pieces, and then a model's output.
#include "libmoe/json/json.h"
#include "libmoe/text/answer_parser.h"
#include "libmoe/text/utf8.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {
namespace {

Answer parse(uint8_t choice, std::string_view text, size_t piece_bytes) {
    static const Json tools = Json::parse(R"([{"function": {"name": "f", "parameters": {"properties": {
        "s": {"type": "string"}, "i": {"type": "integer"}, "n": {"type": ["string", "null"]}}}}}])");
    const Dialect dialect = {choice % 4 == 0 ? CallSyntax::harmony : CallSyntax::qwen_xml};
    AnswerParser parser(dialect, tools, (choice & 8) != 0 ? AnswerParser::Start::reasoning : AnswerParser::Start::turn);
    parser.stop_at({(choice & 4) != 0 ? "END" : ""});
    Answer answer;
    for (size_t start = 0; start < text.size() && !parser.has_stopped(); start += piece_bytes) {
        answer.add(parser.push(text.substr(start, piece_bytes)));
    }
    answer.add(parser.finish((choice & 16) != 0 && !parser.has_stopped()));
    return answer;
}

}  // namespace

void fuzz(std::string_view input) {
    if (input.size() < 2) {
        return;
    }
    const std::string text = Utf8Stream().push(input.substr(2));
    const Answer whole = parse(input[0], text, text.size());
    require(parse(input[0], text, 1 + input[1] % 8U) == whole);
    for (const Answer::Call& call : whole.calls) {
        require(call.name == "f" && try_json(call.arguments).value_or(nullptr).is_object());
    }
}

}  // namespace moe::test
