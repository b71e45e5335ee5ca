#include "libmoe/text/constraints/characters.h"

#include <algorithm>

#include "libmoe/json/json.h"
#include "libmoe/text/utf8.h"

namespace moe::constraints {
namespace {

constexpr char32_t last_code = 0x10FFFF;

/// Cuts the range until each of its bytes has a range of its own.
// NOLINTNEXTLINE(misc-no-recursion): a character has at most four bytes
Expression utf8_range(Grammar& grammar, char32_t first, char32_t last) {
    const auto cut_after = [&](char32_t code) {  // NOLINT(misc-no-recursion)
        return grammar.either({utf8_range(grammar, first, code), utf8_range(grammar, code + 1, last)});
    };
    for (const char32_t last_of_length : {0x7F, 0x7FF, 0xFFFF}) {
        if (first <= last_of_length && last_of_length < last) {
            return cut_after(last_of_length);
        }
    }
    for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
        if (last > 0x7F && (first & ~tail) != (last & ~tail) && (first & tail) != 0) {
            return cut_after(first | tail);
        }
        if (last > 0x7F && (first & ~tail) != (last & ~tail) && (last & tail) != tail) {
            return cut_after((last & ~tail) - 1);
        }
    }
    std::string lowest;
    std::string highest;
    append_utf8(lowest, first);
    append_utf8(highest, last);
    Expression rest = empty_text;
    for (size_t place = lowest.size(); place-- > 0;) {
        rest = grammar.sequence({grammar.range(lowest[place], highest[place]), rest});
    }
    return rest;
}

}  // namespace

CharacterSet CharacterSet::complement() const {
    std::vector<Range> sorted = ranges_;
    sorted.push_back({last_code + 1, last_code + 1});
    std::ranges::sort(sorted, {}, &Range::first);
    CharacterSet gaps;
    char32_t next = 0;
    for (const auto [first, last] : sorted) {
        if (next < first) {
            gaps.ranges_.push_back({next, first - 1});
        }
        next = std::max<char32_t>(next, last + 1);
    }
    return gaps;
}

CharacterSet CharacterSet::without(const CharacterSet& other) const {
    CharacterSet excluded = complement();
    excluded.add(other);
    return excluded.complement();
}

bool CharacterSet::contains(char32_t code) const {
    return std::ranges::any_of(ranges_, [&](Range range) { return range.first <= code && code <= range.last; });
}

Expression spell(Grammar& grammar, const CharacterSet& characters, Spelling spelling) {
    CharacterSet not_as_is = {{0xD800, 0xDFFF}};  // Surrogates are no characters.
    std::vector<Expression> choices;
    if (spelling == Spelling::quoted) {
        const CharacterSet escaped = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
        not_as_is.add(escaped);
        for (char code = 0; code <= '\\'; ++code) {
            if (escaped.contains(code) && characters.contains(code)) {
                const std::string quoted = json_text(std::string(1, code));
                choices.push_back(grammar.literal(quoted.substr(1, quoted.size() - 2)));
            }
        }
    }
    grammar.spend(16 * std::ssize(characters.ranges()));
    const CharacterSet as_is = characters.without(not_as_is);
    for (const auto [first, last] : as_is.ranges()) {
        choices.push_back(utf8_range(grammar, first, last));
    }
    return grammar.either(std::move(choices));
}

Expression any_quoted_character(Grammar& grammar) {
    const auto hex = [&](int count) { return grammar.repeat(grammar.one_of("0123456789abcdefABCDEF"), count, count); };
    const auto from_d = [&](std::string_view second_digits) {
        return grammar.sequence({grammar.literal("\\u"), grammar.one_of("dD"), grammar.one_of(second_digits), hex(2)});
    };
    const Expression character =
        grammar.either({spell(grammar, CharacterSet::all(), Spelling::quoted), grammar.literal("\\/"),
                        grammar.sequence({grammar.literal("\\u"), grammar.one_of("0123456789abcefABCEF"), hex(3)}),
                        from_d("01234567"), grammar.sequence({from_d("89abAB"), from_d("cdefCDEF")})});
    grammar.mark_as_plain_character(character);
    return character;
}

}  // namespace moe::constraints
