// What the user may have meant by a word that a command does not know.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace moe::program {

/// The name that is a slip of the finger away from `word`, or begins with it. Dashes before either do not count.
std::optional<std::string> nearest_name(const std::string& word, std::span<const std::string> names);

/// For a word where a command could stand, such as `server`, `pull` or `model.gguf`. Empty if nothing comes to mind.
std::string advice_on_first_word(const std::string& word, std::span<const std::string> commands);

}  // namespace moe::program
