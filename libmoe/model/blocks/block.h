#pragma once

#include "libmoe/model/blocks/step.h"
#include "libmoe/model/device_memory.h"
#include "placement/plan.h"

namespace moe {

/// One branch of a layer. A block that is given memory with no backend only counts, which is how the planner sizes it.
class Block {
public:
    virtual ~Block() = default;

    /// The floats of `Scratch` that a token needs.
    virtual int scratch_floats() const = 0;
    /// Adds the work that it does beside its products, which `DeviceMemory` counts.
    virtual void add_cost(ModelSizes::Layer& sizes) const = 0;
};

}  // namespace moe
