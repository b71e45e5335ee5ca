// The blocks that carry information between the tokens of a sequence.
#pragma once

#include "libmoe/model/blocks/block.h"

namespace moe {

/// A stretch of a sequence's state.
struct StatePart {
    std::span<std::byte> bytes;
    size_t place = SIZE_MAX;  ///< orders the parts of all shards as those of the whole layer lie
    /// What version 1 of a saved sequence has before this part: the positions that have left a window.
    size_t dropped_bytes = 0;
};

using StateParts = std::vector<StatePart>;

class Mixer : public Block {
public:
    virtual void run(Step step) const = 0;
    /// Adds the device memory that holds all that is known of a sequence of this length.
    /// For a recurrent state, zeros are an empty sequence.
    virtual void add_state(int sequence, int length, StateParts& parts) const = 0;
    /// Adds the memory that later tokens overwrite, so that only a copy of it leads back to an earlier length.
    virtual void add_checkpoint(int sequence, StateParts& parts) const { add_state(sequence, 0, parts); }
};

/// What every block of a model is made with.
struct BlockSetting {
    float epsilon;
    const Limits& limits;
    DeviceMemory& memory;

    /// With no source, it has no weights.
    Norm norm(VectorSource source) const {
        return {memory.vector(source), source == nullptr ? 0 : static_cast<int>(source->shape[0]), epsilon};
    }
    Norm weightless_norm(int width) const { return {memory.ones(width), width, epsilon}; }
    size_t piece_floats(int token_floats) const {
        return static_cast<size_t>(std::min(limits.batch_tokens, piece_tokens)) * token_floats;
    }
};

std::unique_ptr<Mixer> make_mixer(const AttentionDescription& description, const BlockSetting& setting);
/// For a description that `attends_to_rows`.
std::unique_ptr<Mixer> make_row_mixer(const AttentionDescription& description, const BlockSetting& setting);
std::unique_ptr<Mixer> make_mixer(const DeltaDescription& description, const BlockSetting& setting);
std::unique_ptr<Mixer> make_mixer(const LatentDescription& description, const BlockSetting& setting);
std::unique_ptr<Mixer> make_mixer(const CompressedDescription& description, const BlockSetting& setting);
/// It adds to the residual's streams itself, and has no input or output.
std::unique_ptr<Mixer> make_mixer(const NgramDescription& description, const BlockSetting& setting);

}  // namespace moe
