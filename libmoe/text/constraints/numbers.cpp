#include "libmoe/text/constraints/numbers.h"

#include <array>
#include <charconv>
#include <cmath>

namespace moe::constraints {
namespace {

constexpr int max_digits = 64;  // so that a model which repeats itself comes to an end
constexpr int exact_digits = 15;

struct Decimal {
    bool is_negative;
    std::string whole;
    std::string fraction;  ///< with no zero at its end
};

Decimal decimal_of(const Json& number) {
    std::string text = json_text(number);
    if (number.is_number_float()) {
        std::array<char, 400> digits{};
        const double value = number.get<double>() + 0.0;  // which turns -0 into 0
        text.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed).ptr);
    }
    const bool is_negative = text.starts_with('-');
    const size_t point = std::min(text.find('.'), text.size());
    return {is_negative, text.substr(0, point).substr(is_negative ? 1 : 0),
            text.substr(std::min(point + 1, text.size()))};
}

/// Unsigned numbers that lie above a bound's magnitude, or below it. It is exact only for well-formed numbers.
Expression beyond(Grammar& grammar, const Decimal& bound, bool is_above, bool may_equal) {
    const Expression digit = grammar.range('0', '9');
    const Expression digits = grammar.repeat(digit);
    const Expression zeros = grammar.repeat(grammar.literal("0"));
    const auto deciding = [&](char own) {
        return is_above ? grammar.range(own + 1, '9') : grammar.range('0', own - 1);
    };
    const auto same = [&](char own, Expression rest) { return grammar.sequence({grammar.range(own, own), rest}); };

    // From the last digit to the first: what may follow, if all the digits before have been the bound's.
    Expression rest = grammar.either(
        {may_equal ? zeros : nothing, is_above ? grammar.sequence({zeros, deciding('0'), digits}) : nothing});
    for (auto own = bound.fraction.rbegin(); own != bound.fraction.rend(); ++own) {
        rest = grammar.either(
            {same(*own, rest), grammar.sequence({deciding(*own), digits}), is_above ? nothing : empty_text});
    }
    rest = grammar.either({same('.', rest), grammar.may_end(rest) ? empty_text : nothing});
    const auto whole_digits = [&](int least, int most) {
        return grammar.sequence({grammar.repeat(digit, least, most), grammar.optional(same('.', digits))});
    };
    int count = 0;
    for (auto own = bound.whole.rbegin(); own != bound.whole.rend(); ++own, ++count) {
        rest = grammar.either({same(*own, rest), grammar.sequence({deciding(*own), whole_digits(count, count)})});
    }
    return grammar.either({rest, is_above ? whole_digits(count + 1, unbounded) : whole_digits(1, count - 1)});
}

Expression numbers_that_meet(Grammar& grammar, const Bound& bound) {
    const Decimal decimal = decimal_of(bound.number);
    const Expression minus = grammar.literal("-");
    const auto with_sign = [&](bool is_negative, Expression magnitude) {
        return grammar.sequence({is_negative ? minus : empty_text, magnitude});
    };
    const bool excludes_zero = bound.number == 0 ? bound.is_exclusive : decimal.is_negative != bound.is_lower;
    const Expression own_side = beyond(grammar, decimal, decimal.is_negative != bound.is_lower, !bound.is_exclusive);
    const Expression other_side =
        decimal.is_negative == bound.is_lower ? beyond(grammar, decimal_of(0), true, !excludes_zero) : nothing;
    return grammar.either({with_sign(decimal.is_negative, own_side), with_sign(!decimal.is_negative, other_side)});
}

}  // namespace

Expression numbers_within(Grammar& grammar, const std::vector<Bound>& bounds, bool only_integers) {
    const Expression digit = grammar.range('0', '9');
    const Expression whole = grammar.either(
        {grammar.literal("0"), grammar.sequence({grammar.range('1', '9'), grammar.repeat(digit, 0, max_digits - 1)})});
    const Expression fraction = grammar.sequence({grammar.literal("."), grammar.repeat(digit, 1, max_digits)});
    Expression magnitude = whole;
    if (!only_integers && bounds.empty()) {
        const Expression exponent =
            grammar.sequence({grammar.one_of("eE"), grammar.optional(grammar.one_of("+-")),
                              grammar.optional(grammar.range('0', '2')), grammar.repeat(digit, 1, 2)});
        magnitude = grammar.sequence({whole, grammar.optional(fraction), grammar.optional(exponent)});
    } else if (!only_integers) {
        const Expression short_enough = grammar.repeat(grammar.one_of("0123456789."), 0, exact_digits + 1);
        magnitude = grammar.either({whole, grammar.both(grammar.sequence({whole, fraction}), short_enough)});
    }
    Expression numbers = grammar.sequence({grammar.optional(grammar.literal("-")), magnitude});
    for (const Bound& bound : bounds) {
        numbers = grammar.both(numbers, numbers_that_meet(grammar, bound));
    }
    return bounds.empty() ? numbers : grammar.except(numbers, grammar.literal("-0"));
}

}  // namespace moe::constraints
