#pragma once

#include "libmoe/model/blocks/step.h"
#include "libmoe/model/device_memory.h"
#include "placement/plan.h"

namespace moe {

inline void at_least(int& size, int value) {
    size = std::max(size, value);
}

/// A part of a layer. A block that is given memory with no backend only counts, which is how the planner sizes it.
class Block {
public:
    virtual ~Block() = default;

    /// The floats of `Scratch` that a token needs.
    virtual int scratch_floats() const = 0;
    /// The floats that it needs besides, whatever the number of tokens. They last until its `run` returns.
    virtual size_t room_floats() const { return 0; }
    /// Adds the work that it does beside its products, which `DeviceMemory` counts.
    virtual void add_cost(ModelSizes::Layer& /*sizes*/) const {}
    /// Makes a backend's workload large enough for its operations, other than plain products.
    virtual void widen(Workload& /*workload*/) const {}
};

}  // namespace moe
