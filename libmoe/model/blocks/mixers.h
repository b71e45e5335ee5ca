// The blocks that carry information between the tokens of a sequence.
#pragma once

#include "libmoe/model/blocks/block.h"

namespace moe {

/// What a mixer keeps of a sequence.
struct SequenceState {
    enum class Kind {
        full,       ///< keys and values for every position
        window,     ///< keys and values, of which it reads only the latest
        recurrent,  ///< a summary of fixed size
    };

    Kind kind;
    /// How many tokens a sequence can be cut back by. To go further back takes a checkpoint of this state.
    int reach;
};

/// A stretch of a sequence's state.
struct StatePart {
    std::span<std::byte> bytes;
    size_t place;  ///< orders the parts of all shards as those of the whole layer lie
};

class Mixer : public Block {
public:
    virtual void run(Step step) const = 0;
    virtual SequenceState sequence_state() const = 0;
    /// The device memory that holds all that is known of a sequence of this length.
    /// For a recurrent state, zeros are an empty sequence.
    virtual std::vector<StatePart> state(int sequence, int length) const = 0;
};

std::unique_ptr<Mixer> make_mixer(const AttentionDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory);
std::unique_ptr<Mixer> make_mixer(const DeltaDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory);

}  // namespace moe
