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

/// The rows of the last batch that were tentative, and are to count after all.
struct Commit {
    Backend& backend;
    BatchView batch;  ///< of just those rows, none of which is tentative any more
    int first_row;
    Scratch scratch;

    Rows own(Rows rows) const { return rows.rows(first_row, batch.runs.front().count); }
};

/// What a recurrence reads of a batch that may have tentative tokens, kept so that it can read some of them again.
class KeptRows {
public:
    KeptRows() = default;
    KeptRows(int width, const Limits& limits, DeviceMemory& memory)
        : rows_(memory.rows(limits.draft_tokens > 0 ? max_decode_tokens : 0, width, Scratch::stride_for(width))) {}

    /// For any other batch they are scratch memory. One token alone is never a draft.
    Rows take(Step& step) const {
        const Rows scratch = step.scratch.take(rows_.width);
        const bool is_kept =
            scratch.count > 1 && scratch.count <= rows_.count && step.part.group == BatchPart::Group::only;
        return is_kept ? rows_.rows(0, scratch.count) : scratch;
    }
    Rows of(const Commit& commit) const { return commit.own(rows_); }

private:
    Rows rows_;
};

class Mixer : public Block {
public:
    virtual void run(Step step) const = 0;
    /// A recurrence has left tentative tokens out of its state, and now takes them in. A cache has them already.
    virtual void commit(Commit /*commit*/) const {}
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
// These two work on the residual's streams themselves, and have no input or output.
std::unique_ptr<Mixer> make_mixer(const FeedbackDescription& description, const BlockSetting& setting);
std::unique_ptr<Mixer> make_mixer(const NgramDescription& description, const BlockSetting& setting);

}  // namespace moe
