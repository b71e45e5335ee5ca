// Keeps the texts of a request from turning into special tokens once a template has put them into a prompt.
#pragma once

#include "libmoe/json/json.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// No string or key of the result gives an added token.
Json shielded(const Json& value, const Tokenizer& tokenizer);

/// Likewise, except that what the assistant itself wrote keeps its markup, such as <think> and <tool_call>.
Json shielded_messages(const Json& messages, const Tokenizer& tokenizer);

}  // namespace moe
