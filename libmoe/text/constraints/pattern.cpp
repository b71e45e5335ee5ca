#include "libmoe/text/constraints/pattern.h"

#include <charconv>
#include <map>
#include <optional>
#include <stdexcept>

#include "libmoe/text/utf8.h"

// NOLINTBEGIN(misc-no-recursion): `group` bounds the depth
namespace moe::constraints {
namespace {

constexpr int max_groups = 64;

void need(bool holds, const std::string& what) {
    if (!holds) {
        throw std::invalid_argument(what);
    }
}

CharacterSet only(char32_t code) {
    return {{code, code}};
}

/// Of \d, \w and \s, and of their capitals.
std::optional<CharacterSet> class_named(char32_t letter) {
    switch (letter) {
        case 'd':
            return CharacterSet{{'0', '9'}};
        case 'w':
            return CharacterSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
        case 's':
            return CharacterSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                                {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
        case 'D':
        case 'W':
        case 'S':
            return class_named(letter - 'A' + 'a')->complement();
        default:
            return std::nullopt;
    }
}

class PatternReader {
public:
    PatternReader(Grammar& grammar, std::string_view pattern, Spelling spelling)
        : grammar_(grammar), rest_(pattern), spelling_(spelling) {}

    Expression whole() {
        const Expression anything = grammar_.repeat(spell(grammar_, CharacterSet::all(), spelling_));
        std::vector<Expression> choices;
        do {
            const Expression before = take("^") ? empty_text : anything;
            const Expression match = terms();
            choices.push_back(grammar_.sequence({before, match, take("$") ? empty_text : grammar_.any_text()}));
        } while (take("|"));
        need(rest_.empty(), rest_.starts_with(')') ? "a ) that closes nothing" : "a $ before its end");
        return grammar_.either(std::move(choices));
    }

private:
    bool take(std::string_view text) {
        const bool is_next = rest_.starts_with(text);
        rest_.remove_prefix(is_next ? text.size() : 0);
        return is_next;
    }

    char32_t take_code() {
        need(!rest_.empty(), "an unfinished class or escape");
        return take_character(rest_).code;
    }

    std::optional<int> take_number(int base = 10, size_t digits = std::string_view::npos) {
        int number = 0;
        const std::string_view text = rest_.substr(0, digits);
        const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
        if (error != std::errc() || number < 0 || (digits != text.npos && end != text.begin() + digits)) {
            return std::nullopt;
        }
        rest_.remove_prefix(end - text.begin());
        return number;
    }

    Expression terms() {
        std::vector<Expression> parts;
        while (!rest_.empty() && std::string_view("|)$").find(rest_.front()) == std::string_view::npos) {
            parts.push_back(quantified(take("(") ? group() : spell(grammar_, characters(), spelling_)));
        }
        Expression all = empty_text;
        for (; !parts.empty(); parts.pop_back()) {
            all = grammar_.sequence({parts.back(), all});
        }
        return all;
    }

    Expression group() {
        need(++open_groups_ <= max_groups, "groups that are nested too deeply");
        need(!take("?=") && !take("?!") && !take("?<=") && !take("?<!"), "a lookahead or a lookbehind");
        if (take("?<") || take("?P<")) {
            rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
            need(take(">"), "a group whose name has no end");
        } else {
            need(take("?:") || !take("?"), "flags");
        }
        std::vector<Expression> choices;
        do {
            choices.push_back(terms());
        } while (take("|"));
        need(take(")"), rest_.empty() ? "a group that is not closed" : "a $ inside a group");
        --open_groups_;
        return grammar_.either(std::move(choices));
    }

    /// Braces that hold no counts are plain characters.
    std::optional<std::pair<int, int>> counts() {
        const std::string_view start = rest_;
        if (const std::optional<int> least = take("{") ? take_number() : std::nullopt) {
            const int most = take(",") ? take_number().value_or(unbounded) : *least;
            if (take("}")) {
                return std::pair(*least, most);
            }
        }
        rest_ = start;
        return take("*")   ? std::pair(0, unbounded)
               : take("+") ? std::pair(1, unbounded)
               : take("?") ? std::optional(std::pair(0, 1))
                           : std::nullopt;
    }

    Expression quantified(Expression part) {
        if (const auto times = counts()) {
            take("?");  // A lazy one matches the same texts.
            return grammar_.repeat(part, times->first, times->second);
        }
        return part;
    }

    CharacterSet characters() {
        need(!take("^"), "a ^ after its start");
        need(!counts(), "a quantifier with nothing to repeat");
        if (take(".")) {
            return CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.complement();
        }
        return take("[") ? bracketed() : single();
    }

    CharacterSet bracketed() {
        const bool is_negated = take("^");
        const auto is_one = [](const CharacterSet& set) {
            return set.ranges().size() == 1 && set.ranges()[0].first == set.ranges()[0].last;
        };
        CharacterSet set;
        while (!take("]")) {
            const CharacterSet first = single();
            if (is_one(first) && !rest_.starts_with("-]") && take("-")) {
                const CharacterSet last = single();
                need(is_one(last) && first.ranges()[0].first <= last.ranges()[0].first, "a range that is out of order");
                set.add({{first.ranges()[0].first, last.ranges()[0].first}});
            } else {
                set.add(first);
            }
        }
        return is_negated ? set.complement() : set;
    }

    /// A character, or an escape.
    CharacterSet single() {
        if (!take("\\")) {
            return only(take_code());
        }
        const char32_t code = take_code();
        if (std::optional<CharacterSet> named = class_named(code)) {
            return *named;
        }
        if (code == 'x' || code == 'u') {
            const std::optional<int> number = take_number(16, code == 'x' ? 2 : 4);
            need(number && (*number < 0xD800 || *number > 0xDFFF), "an escape that spells no character");
            return only(number.value_or(0));
        }
        constexpr std::u32string_view letters = U"tnvfr";  // from 9 to 13
        if (const size_t place = letters.find(code); place != std::u32string_view::npos) {
            return only('\t' + place);
        }
        need(code == '_' || !class_named('w')->contains(code), std::string("the escape \\") + static_cast<char>(code));
        return only(code);
    }

    Grammar& grammar_;
    std::string_view rest_;
    Spelling spelling_;
    int open_groups_ = 0;
};

}  // namespace

Expression texts_matching(Grammar& grammar, std::string_view pattern, Spelling spelling) {
    return PatternReader(grammar, pattern, spelling).whole();
}

std::string pattern_of_format(std::string_view format) {
    const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
    const std::string date = R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
                             R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)" +
                             leap_year + "-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
    const std::map<std::string_view, std::string> patterns = {
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
        {"ipv4", octet + R"((\.)" + octet + "){3}"},
        {"email", R"([\w%+'-]+(\.[\w%+'-]+)*@)" + label + R"((\.)" + label + ")+"},
    };
    const auto found = patterns.find(format);
    return found == patterns.end() ? "" : "^" + found->second + "$";
}

}  // namespace moe::constraints
// NOLINTEND(misc-no-recursion)
