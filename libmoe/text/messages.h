// Checks the messages and tools of an OpenAI request, and puts them into the shape that templates expect.
#pragma once

#include "libmoe/text/dialect.h"
#include "libmoe/text/json.h"

namespace moe {

/// Each result has a role that all templates know and a string as its content, and its calls have objects as their
/// arguments. Leading system messages become one. Unless the template takes later ones, those become the user's.
Json normalised_messages(const Json& messages, Dialect dialect, bool takes_late_system);

/// Null for none.
Json normalised_tools(const Json& tools, Dialect dialect);

}  // namespace moe
