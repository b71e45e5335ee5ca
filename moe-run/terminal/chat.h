#pragma once

#include "moe-run/terminal/answering.h"

namespace moe::program {

/// The chat in the terminal, until the input ends. It begins with the answer to `opening`, if there is one.
void chat(Answering& answering, const Assistant& assistant, const std::optional<std::string>& opening);

}  // namespace moe::program
