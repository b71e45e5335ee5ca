// The blocks that carry information between the tokens of a sequence.
#pragma once

#include "libmoe/model/blocks/step.h"
#include "libmoe/model/device_memory.h"
#include "placement/plan.h"

namespace moe {

class Mixer {
public:
    virtual ~Mixer() = default;

    virtual void run(Step step) const = 0;
    /// The floats of `Scratch` that a token needs.
    virtual int scratch_floats() const = 0;
    /// The device memory that holds all that is known of a sequence of this length. Zeroed, it is an empty one.
    virtual std::vector<std::span<std::byte>> state(int sequence, int length) const = 0;
};

std::unique_ptr<Mixer> make_mixer(const AttentionDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory);
std::unique_ptr<Mixer> make_mixer(const DeltaDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory);

}  // namespace moe
