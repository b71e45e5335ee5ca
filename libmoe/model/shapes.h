#pragma once

#include "core/shapes.h"
#include "libmoe/model/description.h"
#include "placement/model_sizes.h"

namespace moe {

ModelShapes shapes_of(const Description& model, const Limits& limits);

}  // namespace moe
