#pragma once

#include "core/shapes.h"
#include "libmoe/model/description.h"
#include "placement/plan.h"

namespace moe {

ModelShapes shapes_of(const Description& model, const Limits& limits);
/// Of the model, or of the shard that a plan gives one GPU.
ModelShapes shapes_on(const Description& model, const Plan& plan, int place);

}  // namespace moe
