// The interface, errors and limits. The language itself is compared with Jinja2 by oracle/compare.py.
#include "libmoe/text/chat_template.h"

#include <nlohmann/json.hpp>

#include "tests/text/checks.h"
#include "tests/text/random_text.h"

namespace moe::test {
namespace {

using Json = nlohmann::ordered_json;

std::string render(std::string_view source, const Json& variables = nullptr) {
    return ChatTemplate(source, "<s>", "</s>").render({{"user", "Hi"}}, true, variables);
}

void check_refused(std::string_view words, const std::string& source) {
    CAPTURE(source.substr(0, 200));
    check_bad_input(words, [&] { render(source); });
}

std::string times(int count, std::string_view text) {
    std::string result;
    for (; count > 0; --count) {
        result += text;
    }
    return result;
}

/// A template that replaces `ns.x` with `next` a thousand times.
std::string growing(std::string_view first, std::string_view next) {
    return fmt::format(
        "{{% set ns = namespace(x={}) %}}{{% for _ in range(1000) %}}{{% set ns.x = {} %}}{{% endfor %}}", first, next);
}

}  // namespace

TEST_CASE("a template sees the special tokens and the caller's variables") {
    CHECK(render("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ tools }}") == "<s>Hi</s>None");
    CHECK(render("{{ tools | tojson }}", Json::parse(R"({"tools": [{"z": 1.0, "a": [null, true, -2]}]})")) ==
          R"([{"z": 1.0, "a": [null, true, -2]}])");
    CHECK(render("{% generation %}a{% endgeneration %}") == "a");
    CHECK(std::stoi(render("{{ strftime_now('%Y') }}")) >= 1970);
}

TEST_CASE("messages and variables of the wrong shape are refused") {
    const ChatTemplate chat("", "", "");
    check_bad_input("JSON object; expected an array", [&] { chat.render_json(Json::object(), true, nullptr); });
    check_bad_input("JSON array; expected an object", [&] { chat.render({}, true, Json::array()); });
    check_bad_input("nested", [&] { chat.render_json(Json::parse(times(500, "[") + times(500, "]")), true, nullptr); });
}

TEST_CASE("any bytes in a message pass through") {
    const ChatTemplate chat("{% set text = messages[0].content %}{{ text[:3] ~ text[3:] | list | join }}", "", "");
    std::mt19937 random(5);
    for (int round = 0; round < 300; ++round) {
        const std::string text = random_text(random);
        REQUIRE(chat.render({{"user", text}}, false) == text);
    }
}

TEST_CASE("a long conversation is within the limits") {
    const ChatTemplate chat(
        "{% for message in messages %}{% if loop.index < messages | length %}"
        "{{ '[' + message.content | trim + ']' }}{% endif %}{% endfor %}",
        "", "");
    CHECK(chat.render(std::vector<Message>(10'001, {"user", std::string(998, 'x')}), true).size() == 10'000'000);
}

TEST_CASE("errors give the line") {
    check_refused("line 2: a string never ends", "a\n{{ 'b\n\n");
    check_refused("line 3: found ')'; expected an expression", "{# \n #}\n{{ 1 + ) }}");
    check_refused("line 2: the template ends; expected 'endif'", "{% if x %}\r\ny");
    check_refused("line 3: cannot apply '+' to a string and the undefined 'name'", "\n{{ 1 ~\n ('a' + name) }}");
    check_refused("line 2: Roles must alternate.",
                  "{% macro m() %}\n{{ raise_exception('Roles must alternate.') }}\n{% endmacro %}\n{{ m() }}");
}

TEST_CASE("nesting and recursion are bounded") {
    constexpr int deep = 20'000;
    for (const char* opening : {"(", "[", "-", "not ", "1 if 1 else ", "1 + ", "a.", "a(", "a is b("}) {
        check_refused("nested too deeply", "{{ " + times(deep, opening));
    }
    check_refused("nested too deeply", times(deep, "{% if 1 %}"));
    check_refused("nested too deeply", "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}");
    check_refused("nested too deeply", "{% macro m(a=m()) %}{% endmacro %}{{ m() }}");
    check_refused("nested too deeply", "{{ 'a' | map(" + times(1000, "'map', ") + ") }}");
    check_refused("nested 129 deep", growing("0", "[ns.x]"));
    check_refused("nested 129 deep", growing("0", "{1: ns.x}.get"));
}

TEST_CASE("sizes are bounded") {
    check_refused("the chat template has", std::string(2 << 20, ' '));
    check_refused("a name has 300 letters", "{{ " + times(300, "n") + " }}");
    check_refused("reaches", growing("'a'", "ns.x ~ ns.x"));
    check_refused("reaches", growing("'a'", "[ns.x, ns.x]"));
    for (const char* large : {"'ab' * 2 ** 62", "[text] * 100", "text.replace('0', text)", "range(999) | join(text)",
                              "[[1]] | tojson(indent=2 ** 40)", "('a\n' * 999) | indent(text)", "(text * 9) | list"}) {
        check_refused("reaches", fmt::format("{{% set text = '0123456789' * 100000 %}}{{{{ {} }}}}", large));
    }
    check_refused("reaches", "{% set text = 'x' * 100000 %}{% for _ in range(1000) %}{{ text }}{% endfor %}");
}

TEST_CASE("work is bounded") {
    check_refused(
        "too much work",
        "{% set all = range(100000) %}{% for a in all %}{% for b in all %}{% break %}{% endfor %}{% endfor %}");
    check_refused("too much work",
                  "{% set text = 'x' * 1000000 %}{% for _ in range(9999) %}{{ 'y' in text }}{% endfor %}");
}

TEST_CASE("integers do not overflow") {
    for (const char* formula : {"2 ** 63", "2 ** 62 * 2", "2 ** 62 + 2 ** 62", "(-2) ** 63 - 1", "(-2) ** 63 // -1"}) {
        check_refused("overflows", fmt::format("{{{{ {} }}}}", formula));
    }
    check_refused("out of range", "{{ 99999999999999999999 }}");
    CHECK(render("{{ range(2 ** 62, 2 ** 62 + 1, 2 ** 62) | length }}{{ 'abc'[(-2) ** 63::2 ** 62] }}") == "1a");
}

TEST_CASE("a macro cannot outlive its block") {
    check_refused("after the end of the block",
                  "{% set ns = namespace() %}{% for _ in [1] %}{% macro m() %}{% endmacro %}{% set ns.m = m %}"
                  "{% endfor %}{{ ns.m() }}");
}

TEST_CASE("a damaged template renders, or is refused with a line") {
    const std::string whole =
        "{% macro m(a, b=2) %}{{ a[::-1] ~ b | tojson }}{% endmacro %}{# c #}{% raw %}{{{% endraw %}"
        "{%- for x in messages if x.role is defined -%}{{ m(x['content'].split('\\x69'), b={'k': (1.5, 7 // 2)}) }}"
        "{% else %}{% set y | trim %} {% endset %}{% endfor %}";
    REQUIRE(render(whole) == R"({{['', 'H']{"k": [1.5, 3]})");
    std::mt19937 random(6);
    for (int round = 0; round < 3000; ++round) {
        std::string source = whole;
        const size_t from = random() % whole.size();
        const size_t to = random() % whole.size();
        source.replace(to, random() % 3, whole, from, random() % 4);
        source.resize(round % 4 == 0 ? to : source.size());
        try {
            render(source);
        } catch (const Error& error) {
            CHECK(std::string_view(error.what()).starts_with("chat template, line 1: "));
        }
    }
}

}  // namespace moe::test
