#pragma once

#include "libmoe/json/field.h"

namespace moe {

/// Refuses each field of another server's API that would change the result and is not built, unless its value is
/// neutral.
void refuse_unsupported(const Field& body);

}  // namespace moe
