// Checks the messages and tools of an OpenAI request, and gives them one shape, whichever client sent them.
#pragma once

#include "libmoe/json/json.h"

namespace moe {

/// Each result has the role system, user, assistant or tool and a string as its content, and its calls have objects as
/// their arguments. Leading system messages become one.
Json normalised_messages(const Json& messages);

/// Null for none.
Json normalised_tools(const Json& tools);

/// Says the same in terms that any template can print: no nulls, no gaps, and each default inside its description.
Json plainer_tools(Json tools);

/// Adds a paragraph to the content of a normalised message.
void add_paragraph(Json& message, std::string_view text);

}  // namespace moe
