#pragma once

#include "libmoe/experts/route_file.h"
#include "placement/plan.h"

namespace moe {

/// Starts each of a plan's caches with the experts that the routes use most, and replays them for its hit rate: all of
/// up to 4,096 decoded tokens, and that many of a longer recording.
/// Throws bad input, which calls the routes `name`, if they are of another model.
void apply_routes(Plan& plan, const RecordedRoutes& routes, std::string_view name);

/// Evenly spaced stretches of so many decoded tokens each, with the ends of their prompts.
RecordedRoutes sample_of(const RecordedRoutes& routes, int stretches, int decoded_tokens);

}  // namespace moe
