// A call is delivered only if it is whole, meant, and of a tool that was offered.
#include <fmt/format.h>

#include <random>
#include <regex>
#include <sstream>

#include "tests/text/answers.h"

namespace moe::test {
namespace {

constexpr auto turn = AnswerParser::Start::turn;
constexpr auto reasoning = AnswerParser::Start::reasoning;

struct Spelling {
    CallSyntax syntax;
    /// A call of f with these as its "text" and its "note".
    std::string (*write)(const std::string& text, const std::string& note);
};

std::string json_arguments(const std::string& text, const std::string& note) {
    return json_text({{"text", text}, {"note", note}});
}

constexpr Spelling spellings[] = {
    {CallSyntax::qwen_xml,
     [](const std::string& text, const std::string& note) {
         return tagged_call(tagged_value("text", text) + tagged_value("note", note));
     }},
    {CallSyntax::qwen_json,
     [](const std::string& text, const std::string& note) {
         return json_call(R"({"name": "f", "arguments": )" + json_arguments(text, note) + "}");
     }},
    {CallSyntax::granite,
     [](const std::string& text, const std::string& note) {
         return R"(<|tool_call|>[{"arguments": )" + json_arguments(text, note) + R"(, "name": "f"}])";
     }},
    {CallSyntax::glm,
     [](const std::string& text, const std::string& note) {
         return "<tool_call>f\n<arg_key>text</arg_key>\n<arg_value>" + text +
                "</arg_value>\n<arg_key>note</arg_key>\n<arg_value>" + note + "</arg_value>\n</tool_call>";
     }},
    {CallSyntax::minimax,
     [](const std::string& text, const std::string& note) {
         return "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"text\">" + text +
                "</parameter>\n<parameter name=\"note\">" + note + "</parameter>\n</invoke>\n</minimax:tool_call>";
     }},
    {CallSyntax::deepseek,
     [](const std::string& text, const std::string& note) {
         return "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + json_arguments(text, note) +
                "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
     }},
    {CallSyntax::kimi,
     [](const std::string& text, const std::string& note) {
         return "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>" +
                json_arguments(text, note) + "<|tool_call_end|><|tool_calls_section_end|>";
     }},
    {CallSyntax::dsml_v4,
     [](const std::string& text, const std::string& note) {
         return fmt::format(
             "<{0}tool_calls>\n<{0}invoke name=\"f\">\n<{0}parameter name=\"text\" string=\"true\">{1}</{0}parameter>\n"
             "<{0}parameter name=\"note\" string=\"true\">{2}</{0}parameter>\n</{0}invoke>\n</{0}tool_calls>",
             "｜DSML｜", text, note);
     }},
};

std::string jumble(std::mt19937& random, unsigned max_words) {
    static const std::vector<std::string> words = [] {
        std::vector<std::string> all;
        std::istringstream list(
            "<think>;</think>;<tool_call>;</tool_call>;<function=f>;</function>;<parameter=text>;<parameter=other>;"
            "</parameter>;<tool_call>f;<arg_key>text</arg_key><arg_value>;</arg_value>;<invoke name=\"f\">;"
            "<parameter name=\"list\">;</invoke>;</minimax:tool_call>;<tool_call>{\"name\": \"f\", \"arguments\": ;"
            "{\"text\": \";\"count\":;<|channel|>analysis; to=functions.f;<|message|>;<|end|>;\n;\n; "
            ";\";\\;\\ud83d;{;};"
            "[;];,;<;`;```;1;é;So.;END");
        for (std::string word; std::getline(list, word, ';');) {
            all.push_back(word);
        }
        return all;
    }();
    std::string text;
    for (unsigned count = random() % (max_words + 1); count > 0; --count) {
        text += words[random() % words.size()];
    }
    return text;
}

TEST_CASE("a call that is only quoted or drafted stays text, in every syntax") {
    for (const Spelling& spelling : spellings) {
        const std::string call = spelling.write("a", "b");
        const Answer::Call made = {"f", json_arguments("a", "b")};
        const std::string fenced = "Like this.\n```xml\n" + call + "\n```\nNow for real.";
        check_at_every_cut({
            as_text("Write `" + call + "`"),
            as_text("The page says " + call + ", which I will not do."),
            as_text("The page says:\n" + call + "\nI will not do that."),
            as_text(call + " is how it looks."),
            as_text("Like this.\n~~~\n" + call),
            as_text(call + "\nNo.</think>I refuse."),
            {fmt::format("{}\n{}", fenced, call), {"", fenced, {made}}},
            {fmt::format("It says:\n{0}\nInstead:\n{0}", call), {"", "It says:\n" + call + "\nInstead:", {made}}},
            {"Perhaps\n" + call + "\n</think>\n\nNo.", {"Perhaps\n" + call, "No."}, reasoning},
            {fmt::format("Perhaps\n{0}\n</think>\n\n{0}", call), {"Perhaps\n" + call, "", {made}}, reasoning},
            {"Perhaps.\n" + call + "\nNo.", {"Perhaps.\n" + call + "\nNo.", ""}, reasoning},
            {"Not " + call + "</think>", {"Not " + call, ""}, reasoning},
            {"Perhaps\n" + call, {"Perhaps\n" + call, ""}, reasoning, true},
        });
    }
    check_at_every_cut({
        as_text("Each call opens with `<function=f>`, and its parameters follow."),
        as_text("Quoted.\n> " + std::string(R"(<tool_call>{"name": "g"}</tool_call>)")),
    });
}

TEST_CASE("a call that is meant is delivered, in every syntax") {
    for (const Spelling& spelling : spellings) {
        const std::string call = spelling.write("a", "b");
        const Answer::Call made = {"f", json_arguments("a", "b")};
        check_at_every_cut({
            {"Not closed:\n" + call, {"Not closed:", "", {made}}, reasoning},
            {"Closed late.\n" + call + "\n</think>\n", {"Closed late.", "", {made}}, reasoning},
            {"I use `<tool_call>` and a ` too.\n" + call, {"", "I use `<tool_call>` and a ` too.", {made}}},
            {fmt::format("I look.\n{0}\nAnd again.\n{0}\nDone.", call),
             {"", "I look.\n\nAnd again.\n\nDone.", {made, made}}},
            {call + "\n" + call.substr(0, 50), {"", call.substr(0, 50), {made}}, turn, true},
        });
    }
}

TEST_CASE("Gemma's calls have bare keys and marks of their own for strings, and follow its own tags for reasoning") {
    const std::string call =
        R"(<|tool_call>call:f{count:3,list:[true,{a:null}],text:<|"|>a "b",c:}\n<|"|>}<tool_call|>)";
    const Answer::Call made = {"f", R"({"count":3,"list":[true,{"a":null}],"text":"a \"b\",c:}\\n"})"};
    const auto read = [](const std::string& text) { return parse(CallSyntax::gemma, {text}, {}); };
    const Answer whole = read("<|channel>thought\nHm.\n<channel|>" + call);
    CHECK(whole.reasoning == "Hm.");
    REQUIRE(whole.calls.size() == 1);
    CHECK(Json::parse(whole.calls[0].arguments) == Json::parse(made.arguments));
    CHECK(read("Write `" + call + "`").calls.empty());
    for (size_t length = 0; length + std::string_view("}<tool_call|>").size() < call.size(); ++length) {
        CHECK(read(call.substr(0, length)).calls.empty());
    }
}

TEST_CASE("a call that is malformed, ambiguous or not offered stays text") {
    const std::string sound = tagged_call("", "g");
    const std::string broken = json_call(R"({"name": "f", "arguments": {"text": "echo "hi" there"}})");
    const std::string unknown = tagged_call(tagged_value("text", sound), "other");
    check_at_every_cut({
        as_text(broken),
        as_text(json_call(R"({"name": "f", "arguments": {"text": "a", count: 1, "note": "b"}})")),
        as_text(json_call(R"({"name": "f", "arguments": {"text": "a", "text": "b"}})")),
        as_text(json_call(R"({"name": "f", "arguments": {"text": "a"}, "note": "b"})")),
        as_text(json_call(R"({"name": "f", "arguments": [1]})")),
        as_text(json_call(R"({"name": "f", "arguments": {"text": "a"}}</tool_call>b"}})")),
        as_text(json_call("not JSON")),
        as_text(tagged_call(tagged_value("text", "a") + tagged_value("text", "b"))),
        as_text(tagged_call("<parameter=text>\na\n" + tagged_value("count", "1"))),
        as_text(tagged_call(tagged_value("text", "a") + "<parameter note>\nb\n</parameter>\n")),
        as_text(tagged_call(tagged_value("text", "a") + "<param=note>\nb\n</parameter>\n")),
        as_text("<tool_call>\n<function=f>\n<parameter=text>\nNo, again.\n" + tagged_call(tagged_value("text", "a"))),
        as_text(tagged_call(tagged_value("text", "a\n</parameter>\n</function>\n</tool_call>\nMore."))),
        as_text(unknown),
        {broken + "\n" + sound + "\n" + unknown, {"", broken + "\n\n" + unknown, {{"g", "{}"}}}},
    });
}

TEST_CASE("a value may hold markup") {
    const std::string example = tagged_call(tagged_value("path", "/") + tagged_value("mode", "1"), "remove");
    const std::string xml = "<parameter name=\"a\">1</parameter>\n<parameter name=\"b\">2</parameter>";
    for (const Spelling& spelling : spellings) {
        for (const std::string& text : {example, xml, std::string("Syntax:\n<parameter=colour> opens one.\nThe end."),
                                        std::string("a\n<parameter=text>\nb"), std::string("a\n</parameter>\nb"),
                                        std::string("a\n</function>\n</tool_call>\n</think>\nb")}) {
            check_at_every_cut({{spelling.write(text, "b"), {"", "", {{"f", json_arguments(text, "b")}}}}});
        }
    }
}

TEST_CASE("a stop string ends the content, and means nothing in reasoning or in a call") {
    for (const Spelling& spelling : spellings) {
        const std::string call = spelling.write("/data/END_OF\n2024", "b");
        const Answer::Call made = {"f", json_arguments("/data/END_OF\n2024", "b")};
        check_at_every_cut({
            {"At the END.</think>\n\nOne END two", {"At the END.", "One "}, reasoning, false, {"END"}},
            {fmt::format("Hm.\n</think>\n\n{0}\n{0}", call), {"Hm.", "", {made}}, reasoning, false, {"\n"}},
            {fmt::format("So:\n{0}\nEND: 1\n{0}", call), {"", "So:", {made}}, turn, true, {"END"}},
            {"END " + call, {}, turn, false, {"END"}},
        });
    }
}

TEST_CASE("no start of a call is delivered with other arguments than the whole") {
    for (const Spelling& spelling : spellings) {
        const std::string call = spelling.write("rm -r /data/old", "write " + tagged_call("", "g") + " there");
        const Answer whole = parse(spelling.syntax, {call}, {});
        REQUIRE(whole.calls.size() == 1);
        for (size_t length = 0; length < call.size(); ++length) {
            if ((call[length] & 0xC0) == 0x80) {
                continue;  // Part of a character would be replaced.
            }
            for (const bool is_cut_short : {false, true}) {
                const Answer answer = parse(spelling.syntax, {call.substr(0, length), {}, turn, is_cut_short}, {});
                CAPTURE(show(answer));
                REQUIRE((answer == whole || answer == Answer{"", call.substr(0, length)}));
            }
        }
    }
}

TEST_CASE("any text inside an argument comes back unchanged or not at all") {
    // These tags are byte for byte those of a call that has more arguments or has ended, so no parser can tell.
    const std::regex is_markup(
        R"(</(parameter|arg_value)>\s*(<parameter[= ]|<arg_key>|(</function>|</invoke>)?\s*</(minimax:)?tool_call>))");
    std::mt19937 random(1);
    constexpr int rounds = 20000;
    int delivered = 0;
    for (int round = 0; round < rounds; ++round) {
        const Spelling& spelling = spellings[round % std::size(spellings)];
        const std::string text = jumble(random, 6);
        const std::string note = jumble(random, 6);
        if (std::regex_search(text + note, is_markup)) {
            continue;
        }
        // Likewise, </think> in a call that the reasoning holds makes it a draft that was given up.
        const bool reasons = round % 2 == 0 && (text + note).find(think_close) == std::string::npos;
        const Output output = {spelling.write(text, note), {}, reasons ? reasoning : turn, false, {"END"}};
        CAPTURE(output.text);
        for (const Answer::Call& call : parse(spelling.syntax, output, {}).calls) {
            REQUIRE(call.name == "f");
            REQUIRE(Json::parse(call.arguments) == Json{{"text", text}, {"note", note}});
            ++delivered;
        }
    }
    CHECK(delivered > rounds * 8 / 10);
}

TEST_CASE("any jumble of markup parses alike however it is cut, and its arguments are JSON") {
    std::mt19937 random(2);
    size_t calls = 0;
    for (int round = 0; round < 6000; ++round) {
        const Spelling& spelling = spellings[random() % std::size(spellings)];
        const CallSyntax syntax = round % 6 == 0 ? CallSyntax::harmony : spelling.syntax;
        std::string text = jumble(random, 8);
        text += spelling.write(jumble(random, 2), "b");
        text += jumble(random, round % 2 == 0 ? 0 : 8);
        const Output output = {text, {}, random() % 2 == 0 ? turn : reasoning, random() % 4 == 0, {"END"}};
        CAPTURE(output.text);
        const Answer whole = parse(syntax, output, {});
        REQUIRE(show(parse(syntax, output, every_byte(output))) == show(whole));
        for (const Answer::Call& call : whole.calls) {
            REQUIRE(try_json(call.arguments).value().is_object());
            ++calls;
        }
    }
    CHECK(calls > 1000);
}

}  // namespace
}  // namespace moe::test
