#pragma once

#include <string>

#include "libmoe/text/jinja/syntax.h"

namespace moe::jinja {

/// Throws bad input, with the line, when the template fails or passes a limit.
std::string render(const Block& program, Variables variables, Budget budget);

}  // namespace moe::jinja
