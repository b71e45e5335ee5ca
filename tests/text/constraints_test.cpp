// Whatever a model chooses among the tokens that a constraint allows, the parser must find an answer that meets it.
#include "libmoe/text/chat_format.h"
#include "libmoe/text/constraint.h"
#include "libmoe/text/constraints/numbers.h"
#include "tests/text/checks.h"
#include "tests/text/random_answer.h"
#include "tests/text/toy.h"

namespace moe::test {
namespace {

using Start = AnswerParser::Start;
using constraints::AnswerShape;

constexpr CallSyntax all_syntaxes[] = {CallSyntax::qwen_xml, CallSyntax::qwen_json, CallSyntax::glm,
                                       CallSyntax::minimax,  CallSyntax::granite,   CallSyntax::harmony};

/// It has tokens that span the ends of strings, tags and objects.
Tokenizer marked_vocabulary() {
    Toy toy = byte_pair();
    for (const char* spelling :
         {"\":", "\",", "\"}", "}}", "{\"", "\":\"", "></", ">a", "</", "a\"", "},{", "12", "]}"}) {
        toy.add(spelling);
    }
    for (const char* spelling : {"</think>", "<tool_call>", "</tool_call>", "<arg_value>", "</arg_value>"}) {
        toy.add(spelling, user_defined);
    }
    for (const char* spelling : {"<|tool_call|>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>",
                                 "<|return|>", "<|call|>"}) {
        toy.add(spelling, control);
    }
    return toy.load();
}

const Json& strict_tools() {
    static const Json list = Json::parse(R"([{"function": {"name": "set", "strict": true, "parameters": {
        "properties": {"note": {"type": "string", "minLength": 1, "maxLength": 3}, "mode": {"enum": ["on", "7"]},
                       "level": {"type": "integer", "minimum": 3, "maximum": 12}, "sure": {"type": "boolean"},
                       "ids": {"type": "array", "items": {"const": 1}, "maxItems": 2}},
        "required": ["mode", "level"]}}},
        {"function": {"name": "set_text", "parameters": {"properties": {"text": {"type": "string"}}}}}])");
    return list;
}

bool meets_set(const Json& arguments) {
    const auto is_fine = [&](const char* key, const auto& test) {
        return !arguments.contains(key) || test(arguments[key]);
    };
    const auto characters = [](const std::string& text) {
        return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    };
    const size_t known = arguments.count("note") + arguments.count("sure") + arguments.count("ids") + 2;
    return arguments.size() == known && (arguments["mode"] == "on" || arguments["mode"] == "7") &&
           arguments["level"].is_number_integer() && arguments["level"] >= 3 && arguments["level"] <= 12 &&
           is_fine("note", [&](const Json& note) { return note.is_string() && note != "" && characters(note) <= 3; }) &&
           is_fine("sure", [](const Json& sure) { return sure.is_boolean(); }) && is_fine("ids", [](const Json& ids) {
               return ids == Json::array() || ids == Json::array({1}) || ids == Json::array({1, 1});
           });
}

Answer parsed(const std::vector<Token>& tokens, AnswerParser parser, const Tokenizer& tokenizer) {
    Answer answer;
    for (const Token token : tokens) {
        const std::string_view piece = tokenizer.piece(token);
        answer.add(tokenizer.is_control(token) ? parser.push_control(piece) : parser.push(piece));
    }
    answer.add(parser.finish(false));
    return answer;
}

/// How many bytes of the text are allowed, or -1 if all are and the answer may end there.
int refused_at(const AnswerShape& shape, std::string_view text) {
    static const Tokenizer tokenizer = marked_vocabulary();
    Constraint constraint(tokenizer, shape, "");
    int place = 0;
    for (const Token token : tokenizer.encode(text, true)) {
        if (!constraints::allows(constraint.allowed_tokens(), token)) {
            return place;
        }
        constraint.accept(token);
        place += static_cast<int>(tokenizer.piece(token).size());
    }
    return constraint.may_end() ? -1 : place;
}

AnswerShape calling_in(CallSyntax syntax, const Json& offered = strict_tools()) {
    return {{syntax, true}, Start::turn, true, offered, false, {}};
}

void compile(const std::string& schema) {
    const Json json = Json::parse(schema);
    constraint_of_text(Field(json, "schema"), byte_pair().load());
}

TEST_CASE("a number is allowed just if it lies within its bounds") {
    std::mt19937 random(1);
    const auto any_number = [&] {
        const int scale = std::array{1, 1, 10, 1000}[random() % 4];
        const int range = std::array{3, 25, 2500}[random() % 3];
        return static_cast<double>(static_cast<int>(random() % (2 * range)) - range) / scale;
    };
    for (int round = 0; round < 300; ++round) {
        const constraints::Bound bound = {any_number(), random() % 2 == 0, random() % 2 == 0};
        constraints::Grammar grammar;
        const constraints::Expression numbers = numbers_within(grammar, {bound}, false);
        for (int trial = 0; trial < 60; ++trial) {
            const double limit = bound.number;
            const double value = trial < 3 ? limit : any_number();
            const std::string text = trial % 2 == 0 ? fmt::format("{}", value) : fmt::format("{:.4f}", value);
            INFO(text, " and ", limit, ", lower ", bound.is_lower, ", exclusive ", bound.is_exclusive);
            const bool is_within = value == limit ? !bound.is_exclusive : (value > limit) == bound.is_lower;
            REQUIRE(grammar.may_end(grammar.after(numbers, text)) == is_within);
        }
    }
}

TEST_CASE("a call that has begun meets its tool's schema, in every syntax") {
    const Tokenizer tokenizer = marked_vocabulary();
    std::mt19937 random(2);
    for (const CallSyntax syntax : all_syntaxes) {
        const std::string begun = call_opening(syntax, "set");
        for (int round = 0; round < 100; ++round) {
            Constraint constraint(tokenizer, {{syntax, true}, Start::turn, true, strict_tools(), true, {}}, begun);
            std::vector<Token> tokens = tokenizer.encode(begun, true);
            const std::vector<Token> rest = random_answer(constraint, tokenizer, random, 1).value();
            tokens.insert(tokens.end(), rest.begin(), rest.end());
            // Prose that ran on from the call would make it a part of a sentence.
            tokens.back() = tokenizer.piece(tokens.back()).starts_with('>') ? '>' : tokens.back();
            const Answer answer = parsed(tokens, {{syntax, true}, strict_tools(), Start::turn}, tokenizer);
            INFO(text_of_tokens(tokens, tokenizer));
            REQUIRE_FALSE(answer.calls.empty());
            for (const Answer::Call& call : answer.calls) {
                REQUIRE((call.name == "set_text" || meets_set(Json::parse(call.arguments))));
            }
        }
    }
}

TEST_CASE("the schema of the content holds only after the reasoning") {
    const Json schema = Json::parse(R"({"type": "array", "items": {"type": "string"}})");
    const Json no_tools;
    const auto shape = [&](CallSyntax syntax, Start start, bool may_reason = true) {
        return AnswerShape{{syntax, true}, start, may_reason, no_tools, false, Field(schema)};
    };
    CHECK(refused_at(shape(CallSyntax::qwen_xml, Start::reasoning), "Any {text</think>\n\n[\"a\"]") == -1);
    CHECK(refused_at(shape(CallSyntax::qwen_xml, Start::reasoning), "Hm</think>\n\nSure") == 12);
    CHECK(refused_at(shape(CallSyntax::qwen_xml, Start::reasoning), "[]") == 2);
    CHECK(refused_at(shape(CallSyntax::qwen_json, Start::turn), "<think>Hm</think>[]") == -1);
    CHECK(refused_at(shape(CallSyntax::qwen_json, Start::turn), "[]") == -1);
    CHECK(refused_at(shape(CallSyntax::qwen_json, Start::turn, false), "<think>") == 0);
    const std::string analysis = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant";
    const std::string final = "<|channel|>final<|message|>";
    CHECK(refused_at(shape(CallSyntax::harmony, Start::turn), analysis + final + "[\"a\"]") == -1);
    CHECK(refused_at(shape(CallSyntax::harmony, Start::turn), final + "[\"<|end|>") == std::ssize(final) + 2);
}

TEST_CASE("an answer with a schema may call a tool instead, in every syntax") {
    const Tokenizer tokenizer = marked_vocabulary();
    const Json schema = {{"const", 5}};
    std::mt19937 random(3);
    for (const CallSyntax syntax : all_syntaxes) {
        const AnswerShape shape = {{syntax, true}, Start::turn, false, strict_tools(), false, Field(schema)};
        Constraint constraint(tokenizer, shape, call_opening(syntax, "set"));
        CHECK(random_answer(constraint, tokenizer, random, 1).has_value());
        CHECK(refused_at(shape, call_opening(syntax, "other")) < std::ssize(call_opening(syntax, "")) + 1);
    }
}

TEST_CASE("calls keep the freedoms that models use") {
    const auto xml = [](const std::string& inside, const std::string& name = "set") {
        return "So.\n<tool_call>\n<function=" + name + ">\n" + inside + "</function>\n</tool_call>";
    };
    const auto argument = [](const std::string& key, const std::string& value) {
        return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
    };
    const AnswerShape shape = calling_in(CallSyntax::qwen_xml);
    const std::string required = argument("level", "5") + argument("mode", "on");
    CHECK(refused_at(shape, xml(argument("sure", "True") + required) + xml(required)) == -1);
    CHECK(refused_at(shape, xml(argument("level", "5"))) > 0);
    CHECK(refused_at(shape, xml(required + argument("level", "6"))) > 0);
    CHECK(refused_at(shape, xml(required) + xml("")) > 0);
    SUBCASE("a value may be a file that has the same tags") {
        for (const std::string& text : {xml(argument("x", "y")), std::string("a </parameter> b </function>")}) {
            CHECK(refused_at(shape, xml(argument("text", text), "set_text")) == -1);
        }
    }
    SUBCASE("a call of a tool that was not offered is not steered towards one that was") {
        CHECK(refused_at(shape, xml(argument("x", "y"), "set_all")) == -1);
        CHECK(refused_at(calling_in(CallSyntax::qwen_json), R"(<tool_call>{"name": "se", "arguments": 1})") == -1);
    }
}

TEST_CASE("what cannot be followed is refused by name, unless it is in a tool that is not strict") {
    check_bad_input("schema.properties.a.uniqueItems is not",
                    [] { compile(R"({"properties": {"a": {"uniqueItems": true}}})"); });
    check_bad_input("schema.oneOf is not", [] { compile(R"({"oneOf": [{"minimum": 1}, {"maximum": 5}]})"); });
    check_bad_input("schema.pattern has a lookahead", [] { compile(R"j({"pattern": "a(?=b)"})j"); });
    check_bad_input("schema.$ref is not", [] { compile(R"({"$ref": "https://example.com/a.json"})"); });
    check_bad_input("some value meets", [] { compile(R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})"); });
    check_bad_input("some value meets", [] { compile(R"({"type": "string", "pattern": "^a{5}$", "maxLength": 4})"); });
    check_bad_input("hold itself",
                    [] { compile(R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})"); });
    check_bad_input("too complex", [] { compile(R"({"type": "string", "pattern": "a.{40}$", "minLength": 9000})"); });

    Json offered = Json::parse(R"([{"function": {"name": "f", "parameters": {"properties": {
        "a": {"type": "integer", "multipleOf": 2}, "b": {"type": "dict"}}}}}])");
    const auto call = [](const std::string& arguments) {
        return R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}";
    };
    CHECK(refused_at(calling_in(CallSyntax::qwen_json, offered), call(R"({"b": [], "a": 3})")) == -1);
    CHECK(refused_at(calling_in(CallSyntax::qwen_json, offered), call(R"({"a": "3"})")) > 0);
    offered[0]["function"]["strict"] = true;
    check_bad_input("tools[0].function.parameters.properties.a.multipleOf",
                    [&] { refused_at(calling_in(CallSyntax::qwen_json, offered), ""); });
}

TEST_CASE("nesting without end fails, and does not overflow the stack") {
    const Json any = Json::object();
    const std::shared_ptr<Constraint> constraint = constraint_of_text(Field(any), byte_pair().load());
    std::mt19937 random(4);
    check_bad_input("too complex", [&] {
        for (int depth = 0; depth < 100'000; ++depth) {
            for (const char byte : std::string_view(random() % 2 == 0 ? "[" : "{\"\":")) {
                constraint->accept(byte);
            }
        }
    });
}

}  // namespace
}  // namespace moe::test
