#pragma once

#include "libmoe/experts/route_file.h"
#include "placement/plan.h"

namespace moe {

/// Replays routes through each of a plan's caches for its hit rate, and starts it with the experts that they use most.
/// Throws bad input, which calls the routes `name`, if they are of another model.
void foresee(Plan& plan, const RecordedRoutes& routes, std::string_view name);

}  // namespace moe
