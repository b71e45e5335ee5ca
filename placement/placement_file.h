// Placement files, which `docs/placement.md` describes.
#pragma once

#include <string_view>

#include "placement/machine.h"
#include "placement/plan.h"
#include "placement/plan_options.h"

namespace moe {

constexpr int placement_file_version = 1;

/// Throws bad input with `name`, the line and the cause.
PlanOptions read_placement(std::string_view text, const std::string& name);

/// A commented file from which the planner makes this plan again. `title` is the first comment.
std::string write_placement(const Plan& plan, const Machine& machine, std::string_view title);

}  // namespace moe
