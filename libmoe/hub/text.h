// Small operations on names. They know ASCII alone, so the locale cannot change them.
#pragma once

#include <fmt/ranges.h>

#include <string>
#include <string_view>

namespace moe::hub {

inline std::string upper_case(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'a' && letter <= 'z') {
            letter -= 'a' - 'A';
        }
    }
    return result;
}

/// Whether `text` consists of letters, digits and the characters of `others`.
inline bool is_alphanumeric(std::string_view text, std::string_view others) {
    const std::string allowed = std::string("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789").append(others);
    return upper_case(text).find_first_not_of(allowed) == std::string::npos;
}

template <class Strings>
std::string comma_separated(const Strings& strings) {
    return fmt::format("{}", fmt::join(strings, ", "));
}

}  // namespace moe::hub
