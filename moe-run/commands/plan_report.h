// Plans, put into words.
#pragma once

#include "moe-run/commands/plan_basis.h"
#include "moe-run/setup.h"

namespace moe::program {

/// A line for each device in use, and the warnings.
std::vector<std::string> summarise(const Plan& plan, const Machine& machine);

/// The warnings and notes alone.
std::vector<std::string> cautions(const Plan& plan, const Machine& machine);

/// Usage bars, what went where and why, the predictions, and what they rest on.
std::string report(const Plan& plan, const PlanInputs& inputs, const PlanBasis& basis);
std::string report_as_json(const Plan& plan, const PlanInputs& inputs, const PlanBasis& basis);

}  // namespace moe::program
