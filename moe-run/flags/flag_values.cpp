#include "moe-run/flags/flag_values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "core/error.h"
#include "placement/notation.h"

namespace moe::program {

int64_t parse_integer(const std::string& flag, const std::string& text, int64_t least, int64_t most) {
    const std::string lowered = lower_case(text);
    const int power = lowered.ends_with('k') ? 10 : lowered.ends_with('m') ? 20 : 0;
    const std::string digits = lowered.substr(0, lowered.size() - (power > 0 ? 1 : 0));
    char* end = nullptr;
    const long double value = std::ldexp(std::strtold(digits.c_str(), &end), power);  // It holds any 64-bit number.
    if (digits.empty() || *end != '\0' || value != std::trunc(value) || value < least || value > most) {
        throw bad_input("{} is \"{}\"; expected a whole number from {} to {}", flag, text, least, most);
    }
    return static_cast<int64_t>(value);
}

float parse_real(const std::string& flag, const std::string& text) {
    char* end = nullptr;
    const float value = std::strtof(text.c_str(), &end);
    if (text.empty() || *end != '\0') {
        throw bad_input("{} is \"{}\"; expected a number", flag, text);
    }
    return value;
}

std::optional<bool> switch_state(std::string_view word) {
    constexpr std::array on = {"1", "on", "true", "yes", "enabled"};
    constexpr std::array off = {"0", "off", "false", "no", "disabled"};
    const std::string lowered = lower_case(word);
    if (std::ranges::count(on, lowered) + std::ranges::count(off, lowered) == 0) {
        return std::nullopt;
    }
    return std::ranges::count(on, lowered) > 0;
}

std::vector<std::string> sweep_items(const std::string& flag, const std::string& list) {
    constexpr size_t max_items = 1024;
    std::vector<std::string> items;
    for (const std::string& item : split_list(list)) {
        const std::vector<std::string> numbers = split_list(item, "-+*");
        const auto is_number = [](const std::string& text) {
            return !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
        };
        if (!std::ranges::all_of(numbers, is_number) || numbers.size() < 2 || numbers.size() > 3 ||
            item[numbers[0].size()] != '-') {
            items.push_back(item);
            continue;
        }
        const bool multiplies = item.find('*') != std::string::npos;
        const int64_t first = parse_integer(flag, numbers[0], 0, INT_MAX);
        const int64_t last = parse_integer(flag, numbers[1], first, INT_MAX);
        const int64_t step = numbers.size() == 3 ? parse_integer(flag, numbers[2], 1, INT_MAX) : 1;
        for (int64_t value = first; value <= last; value = multiplies ? value * step : value + step) {
            items.push_back(std::to_string(value));
            if (items.size() > max_items) {
                throw bad_input("{} is \"{}\"; expected at most {} values", flag, list, max_items);
            }
        }
    }
    return items;
}

std::string unescaped(std::string_view text) {
    constexpr std::string_view letters = "nrt'\"\\";
    constexpr std::string_view meanings = "\n\r\t'\"\\";
    std::string result;
    while (!text.empty()) {
        unsigned char byte = text.front();
        size_t length = 1;
        if (text.size() >= 2 && byte == '\\' && letters.find(text[1]) != letters.npos) {
            byte = meanings[letters.find(text[1])];
            length = 2;
        } else if (unsigned char code = 0; text.size() >= 4 && text.starts_with("\\x") &&
                                           std::from_chars(&text[2], &text[2] + 2, code, 16).ptr == &text[2] + 2) {
            byte = code;
            length = 4;
        }
        result += static_cast<char>(byte);
        text.remove_prefix(length);
    }
    return result;
}

}  // namespace moe::program
