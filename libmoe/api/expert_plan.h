// The planner, put to work for experts alone on one GPU.
#pragma once

#include "libmoe/api/held_layer.h"
#include "placement/planner.h"

namespace moe::api {

/// Whether a placement file gives this GPU a budget, or any experts.
bool names_gpu(const PlanOptions& wishes, int device);

/// `machine` has the one GPU. Throws `NoFit` if the budget is too small.
Plan plan_experts(std::span<const HeldLayer> layers, int max_tokens, Machine machine, PlanOptions wishes);

}  // namespace moe::api
