// What holds a plan back, and what would help.
#pragma once

#include "placement/cost_model.h"
#include "placement/planner.h"

namespace moe {

/// The phase that takes most of a token's time, with its share.
std::string bottleneck(const Plan& plan, const Machine& machine);

/// The plan that these options give without their restrictions, if that is another.
std::optional<Plan> loose_plan(const Plan& plan, const ModelSizer& model, const Machine& machine, PlanOptions options);

/// The one change that is predicted to speed decoding most. One that costs no money comes first.
std::string best_change(const Plan& plan, const ModelSizer& model, const Machine& machine, PlanOptions options);

}  // namespace moe
