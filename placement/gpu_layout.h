// Which layers and experts go to which GPU.
#pragma once

#include "placement/demands.h"

namespace moe {

/// Fills in a plan's `layers`, `output` and `gpus`, from its `sizes`. It tries each card alone and all together, and
/// keeps what leaves a token the least to read from RAM. A budget is exceeded only where the demands force it.
/// A card with room for all its experts takes them for good. The others get a cache, which leaves a copy of each in
/// RAM; but first they take `ram_excess_bytes` of experts for good too.
void lay_out_gpus(Plan& plan, const Machine& machine, const Wishes& wishes, size_t ram_excess_bytes);

}  // namespace moe
