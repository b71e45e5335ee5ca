// The flags of the commands that write answers: the template, reasoning and sampling.
#pragma once

#include "moe-run/flags/flags.h"
#include "moe-run/options.h"

namespace moe::program {

void add_answer_flags(Flags& flags, AnswerOptions& options);

/// The setter for a text in which, with -e, escapes such as \n stand for characters.
Flags::Setter escapable(const Flags& flags, std::optional<std::string>& target);
void add_escape_flag(Flags& flags);

}  // namespace moe::program
