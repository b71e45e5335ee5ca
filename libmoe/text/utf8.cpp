#include "libmoe/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>

namespace moe {
namespace {

constexpr size_t longest_character = 4;
constexpr char32_t replacement_character = 0xFFFD;

/// 0 for ASCII, 1 for a continuation byte, and otherwise the length of the character that `byte` starts.
size_t leading_ones(char byte) {
    return std::countl_one(static_cast<uint8_t>(byte));
}

bool is_continuation(char byte) {
    return leading_ones(byte) == 1;
}

bool is_unfinished(std::string_view tail) {
    const size_t length = leading_ones(tail.front());
    return tail.size() < length && length <= longest_character &&
           std::all_of(tail.begin() + 1, tail.end(), is_continuation);
}

}  // namespace

Character first_character(std::string_view text) {
    if (leading_ones(text.front()) == 0) {
        return {static_cast<char32_t>(text.front()), text.substr(0, 1)};
    }
    utf8proc_int32_t code = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    if (length <= 0) {
        return {Character::stray, text.substr(0, 1)};
    }
    return {static_cast<char32_t>(code), text.substr(0, length)};
}

Character last_character(std::string_view text) {
    size_t length = 1;
    while (length < std::min(text.size(), longest_character) && is_continuation(text[text.size() - length])) {
        ++length;
    }
    const Character character = first_character(text.substr(text.size() - length));
    return character.bytes.size() == length ? character : Character{Character::stray, text.substr(text.size() - 1)};
}

void append_utf8(std::string& text, char32_t code) {
    std::array<uint8_t, longest_character> bytes{};
    const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
    text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string percent_decoded(std::string_view text) {
    std::string bytes;
    for (; !text.empty(); text.remove_prefix(1)) {
        uint8_t byte = 0;
        const bool is_escape = text.size() >= 3 && text.front() == '%' &&
                               std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
        bytes += is_escape ? static_cast<char>(byte) : text.front();
        text.remove_prefix(is_escape ? 2 : 0);
    }
    return bytes;
}

std::string Utf8Stream::push(std::string_view bytes) {
    held_ += bytes;
    std::string text;
    std::string_view rest = held_;
    while (!rest.empty() && !is_unfinished(rest)) {
        const Character character = take_character(rest);
        append_utf8(text, character.is_valid() ? character.code : replacement_character);
    }
    held_.erase(0, held_.size() - rest.size());
    return text;
}

std::string Utf8Stream::flush() {
    std::string text;
    for (; !held_.empty(); held_.pop_back()) {
        append_utf8(text, replacement_character);
    }
    return text;
}

}  // namespace moe
