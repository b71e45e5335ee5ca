#pragma once

#include "libmoe/text/constraints/characters.h"

namespace moe::constraints {

/// The texts in which one of JavaScript's regular expressions finds a match. Any bytes may follow the match, so
/// the caller must also require whole characters. Throws `std::invalid_argument`, which
/// names what it cannot follow.
Expression texts_matching(Grammar& grammar, std::string_view pattern, Spelling spelling);

/// The pattern of one of JSON Schema's formats. Empty for a format that is only a note.
std::string pattern_of_format(std::string_view format);

}  // namespace moe::constraints
