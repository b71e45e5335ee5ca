// From the C API's descriptions to a plan.
#pragma once

#include "moe/placement.h"
#include "placement/planner.h"

/// It does not change once it is made.
struct moe_plan {  // NOLINT(readability-identifier-naming): the C API's name
    moe::Machine machine;
    moe::Plan plan;
    std::string text;
};

namespace moe::api {

/// With no path, there are none.
PlanOptions wishes_in_file(const char* path);

/// In about half a second a GPU.
void measure_gpu_rates(Machine& machine);

enum class Rates { always_measured, measured_if_they_decide };

/// Sees the first plan, and may tell the machine more before the plan is made again.
using PlanReview = std::function<void(const Plan&, Machine&)>;

moe_plan plan_for(const ModelSizer& model, const moe_machine& described, const moe_wishes& given, Rates rates,
                  const PlanReview& review = {});

}  // namespace moe::api
