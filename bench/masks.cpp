// bench-masks VOCABULARY.gguf: times the masks of structured output, with their use on a row of logits.
//
// Each round compiles its schema anew, as a request does, so no mask is left from the round before.
#include <fmt/format.h>

#include <algorithm>

#include "core/stopwatch.h"
#include "libmoe/gguf/gguf.h"
#include "libmoe/json/json.h"
#include "libmoe/text/constraint.h"

namespace {

using namespace moe;

constexpr int rounds = 9;

struct Case {
    const char* name;
    const char* schema;  ///< of the content, or else of the arguments of a tool
    std::optional<CallSyntax> syntax;
    std::string answer;
};

constexpr const char* order_schema = R"({"type": "object", "required": ["customer", "placed", "items"], "properties": {
    "customer": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 60},
                                                  "email": {"type": "string", "format": "email"}}},
    "placed": {"type": "string", "format": "date"}, "note": {"type": "string", "maxLength": 500},
    "items": {"type": "array", "items": {"type": "object", "properties": {
        "code": {"type": "string", "pattern": "^[A-Z]{2}-\\d{4}$"}, "size": {"enum": ["small", "large"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 99}, "price": {"type": "number", "minimum": 0}}}}}})";
constexpr const char* order = R"({
  "customer": {"name": "Example Customer", "email": "orders@example.com"},
  "placed": "2026-11-30",
  "note": "Leave the parcel with the neighbours if nobody is at home, and send the invoice by post.",
  "items": [
    {"code": "AB-1042", "size": "small", "count": 12, "price": 4.75},
    {"code": "XK-7781", "size": "large", "count": 1, "price": 129}
  ]
})";
constexpr const char* file_schema = R"({"properties": {"path": {"type": "string"}, "text": {"type": "string"}}})";

std::vector<Case> cases() {
    const std::string code =
        "def mean(values):\n    \"\"\"Of at least one.\"\"\"\n    return sum(values) / len(values)\n";
    return {{"any JSON", "{}", {}, order},
            {"an order, with lengths, bounds and patterns", order_schema, {}, order},
            {"a call in JSON", file_schema, CallSyntax::qwen_json,
             "I will write it now.\n" + call_opening(CallSyntax::qwen_json, "write") +
                 json_text({{"path", "src/mean.py"}, {"text", code}}) + "}\n</tool_call>"},
            {"a call between tags", file_schema, CallSyntax::qwen_xml,
             "I will write it now.\n" + call_opening(CallSyntax::qwen_xml, "write") +
                 "<parameter=path>\nsrc/mean.py\n</parameter>\n<parameter=text>\n" + code +
                 "</parameter>\n</function>\n</tool_call>"}};
}

double quantile_ms(std::vector<double> seconds, double share) {
    std::ranges::sort(seconds);
    return 1000 * seconds[static_cast<size_t>(share * static_cast<double>(seconds.size() - 1))];
}

void time_case(const Case& each, const Tokenizer& tokenizer) {
    const Json schema = Json::parse(each.schema);
    const Json tools =
        each.syntax ? Json::array({{{"function", {{"name", "write"}, {"parameters", schema}}}}}) : Json();
    const constraints::AnswerShape shape = {{each.syntax.value_or(CallSyntax::qwen_json)},
                                            AnswerParser::Start::content,
                                            false,
                                            tools,
                                            false,
                                            each.syntax ? std::nullopt : std::optional(Field(schema))};
    std::vector<float> logits(tokenizer.size());
    std::vector<double> compiling;
    std::vector<double> masking;
    for (int round = 0; round < rounds; ++round) {
        const Stopwatch start;
        Constraint constraint(tokenizer, shape, "");
        compiling.push_back(start.seconds());
        for (const Token token : tokenizer.encode(each.answer, true)) {
            std::ranges::fill(logits, 0.F);
            const Stopwatch step;
            constraint.mask(logits);
            constraint.accept(token);
            masking.push_back(step.seconds());
            if (logits[token] != 0) {
                throw failure("{}: the token {} is not allowed", each.name, tokenizer.piece(token));
            }
        }
    }
    fmt::print("| {} | {:.2f} | {:.3f} | {:.3f} | {:.1f} |\n", each.name, quantile_ms(compiling, 0.5),
               quantile_ms(masking, 0.5), quantile_ms(masking, 0.9), quantile_ms(masking, 1));
}

}  // namespace

int main(int count, char** arguments) try {
    if (count != 2) {
        throw bad_input("expected one GGUF file with a vocabulary");
    }
    const Tokenizer tokenizer(GgufFile(arguments[1]).metadata());
    const Stopwatch start;
    tokenizer.trie();
    fmt::print("The tree of {} tokens took {:.0f} ms. All times are in ms.\n\n", tokenizer.size(),
               1000 * start.seconds());
    fmt::print("| Answer | Compiling | A mask: median | 90th percentile | Longest |\n|---|---|---|---|---|\n");
    for (const Case& each : cases()) {
        time_case(each, tokenizer);
    }
} catch (const std::exception& error) {
    fmt::print(stderr, "bench-masks: {}\n", error.what());
    return 2;
}
