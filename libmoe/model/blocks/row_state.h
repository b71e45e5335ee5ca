// The state of mixers that attend to rows, and the blocks that fill and search it.
#pragma once

#include "libmoe/model/blocks/mixers.h"
#include "libmoe/model/blocks/rope.h"

namespace moe {

RowCache make_row_cache(CacheType type, int heads, int width, int tokens_a_row, const BlockSetting& setting);
void add_row_state(const RowCache& cache, int sequence, int length, StateParts& parts);

/// The rows of each sequence's latest tokens. It has room for a decode step more, which can thus be taken back.
class RowRing {
public:
    RowRing(int tokens, int width, const BlockSetting& setting);

    RecentRows with(ConstRows batch_rows) const { return {batch_rows, rows_, capacity_}; }
    void add_state(int sequence, StateParts& parts) const;

private:
    int capacity_;
    size_t sequence_floats_;
    float* rows_;
};

class Compressor final : public Mixer {
public:
    Compressor(const CompressorDescription& source, CacheType type, const BlockSetting& setting);

    const RowCache& cache() const { return cache_; }
    const Rope& rope() const { return rope_; }

    int scratch_floats() const override { return Scratch::floats_for({values_.rows + gates_.rows, cache_.width}); }
    /// It stores the rows of the groups that the batch ends, and has no output.
    void run(Step step) const override;
    void add_state(int sequence, int length, StateParts& parts) const override;

private:
    Matrix values_, gates_;
    Norm token_norm_, norm_;
    Rope rope_;
    Pooling pooling_;
    RowRing recent_;
    RowCache cache_;
};

/// A mixer's choice of rows. Without a description it has no work and no state, and the mixer sees every row.
class Indexer {
public:
    Indexer(const std::optional<IndexerDescription>& source, const BlockSetting& setting);

    /// For `store_keys`, and for `pick`.
    int key_floats() const { return keys_ ? keys_->scratch_floats() : 0; }
    int pick_floats() const { return Scratch::floats_for({queries_.rows, head_weights_.rows, picks_}); }
    /// `row` is what the mixer spends on each row that it sees.
    void add_cost(const Work& row, int tokens_a_row, ModelSizes::Layer& sizes) const;
    void widen(Workload& workload) const;
    void add_state(int sequence, int length, StateParts& parts) const;

    void store_keys(const Step& step) const;
    /// Gives the attention its picks. The step may be a piece.
    void pick(Step& step, const BlockInput& query_input, RowAttention& attention) const;

private:
    bool has_a_choice(const BatchView& batch) const;

    int picks_ = 0;
    int block_rows_ = 1;
    std::optional<int> carried_;
    std::optional<Compressor> keys_;
    Matrix queries_, head_weights_;
    Norm query_norm_;
};

}  // namespace moe
