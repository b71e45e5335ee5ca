// The values of flags, as people type them. Each reader throws bad input, which calls the text `flag`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moe::program {

/// "40", and also "40.0" or "128k", where k is 1,024 and m is 1,024 k.
int64_t parse_integer(const std::string& flag, const std::string& text, int64_t least, int64_t most);
float parse_real(const std::string& flag, const std::string& text);

/// Whether a word such as "on", "0" or "false" turns a switch on. Nothing for any other word.
std::optional<bool> switch_state(std::string_view word);

/// The items of a list with commas. As in llama-bench, "1-4", "0-512+128" and "16-256*2" are ranges.
std::vector<std::string> sweep_items(const std::string& flag, const std::string& list);

/// With the characters that \n, \r, \t, \', \", \\ and \x41 stand for.
std::string unescaped(std::string_view text);

}  // namespace moe::program
