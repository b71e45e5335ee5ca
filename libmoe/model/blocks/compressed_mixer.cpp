#include "libmoe/model/blocks/row_state.h"

namespace moe {
namespace {

class CompressedMixer final : public Mixer {
public:
    CompressedMixer(const CompressedDescription& source, const BlockSetting& setting)
        : window_(source.window),
          query_down_(setting.memory.matrix(source.query_down)),
          row_(setting.memory.matrix(source.row)),
          queries_(setting.memory.matrix(source.queries)),
          output_groups_(setting.memory.matrix(source.output_groups)),
          output_(setting.memory.matrix(source.output)),
          query_norm_(setting.norm(source.query_norm)),
          head_norm_(setting.weightless_norm(row_.rows)),
          row_norm_(setting.norm(source.row_norm)),
          sinks_(setting.memory.vector(source.sinks)),
          rope_(source.rope, row_.rows, setting.memory),
          rope_back_(source.rope, row_.rows, setting.memory, Rope::Way::back),
          recent_(window_, row_.rows, setting),
          indexer_(source.indexer, setting),
          room_floats_(setting.piece_floats(Scratch::floats_for({queries_.rows, queries_.rows, output_groups_.rows}) +
                                            indexer_.pick_floats())) {
        if (source.compressor) {
            compressor_.emplace(*source.compressor, setting.limits.cache_types.keys, setting);
        }
    }

    int scratch_floats() const override {
        return std::max({indexer_.key_floats(), compressor_ ? compressor_->scratch_floats() : 0,
                         Scratch::floats_for({row_.rows, query_down_.rows})});
    }
    size_t room_floats() const override { return room_floats_; }

    void add_cost(ModelSizes::Layer& sizes) const override {
        sizes.recurrence = float_work(1.0 * sizeof(float) * row_.rows, 2.0 * queries_.rows).times(window_);
        if (compressor_) {
            const RowCache& cache = compressor_->cache();
            indexer_.add_cost(float_work(cache.row_bytes(), 2.0 * queries_.rows), cache.tokens_a_row, sizes);
        }
    }

    void widen(Workload& workload) const override {
        at_least(workload.row_query_heads, queries_.rows / row_.rows);
        at_least(workload.head_columns, queries_.rows);
        indexer_.widen(workload);
    }

    void run(Step step) const override {
        indexer_.store_keys(step);
        if (compressor_) {
            compressor_->run(step);
        }
        Backend& backend = step.backend;
        const Rows rows = step.scratch.take(row_.rows);
        const Rows narrow = step.scratch.take(query_down_.rows);
        backend.project(step.input, {{{row_, rows}, {query_down_, narrow}}});
        backend.normalise(rows, row_norm_, rows);
        rope_.turn(backend, rows, step.batch);
        backend.normalise(narrow, query_norm_, narrow);
        step.in_pieces([&](Step piece) { attend(piece, {piece.own(narrow)}, recent_.with(rows)); });
        backend.remember(recent_.with(rows), step.batch);
    }

    void add_state(int sequence, int length, StateParts& parts) const override {
        recent_.add_state(sequence, parts);
        if (compressor_) {
            compressor_->add_state(sequence, length, parts);
        }
        indexer_.add_state(sequence, length, parts);
    }

private:
    void attend(Step step, const BlockInput& query_input, const RecentRows& recent) const {
        Backend& backend = step.backend;
        const Rows queries = step.scratch.take(queries_.rows);
        const Rows heads = step.scratch.take(queries_.rows);
        const Rows groups = step.scratch.take(output_groups_.rows);
        backend.project(query_input, {{{queries_, queries}}});
        backend.normalise(queries, head_norm_, queries);
        rope_.turn(backend, queries, step.own_slots());

        const RowCache no_rows = {.width = row_.rows};
        RowAttention attention = {.queries = queries,
                                  .query_tails = {},
                                  .keys = compressor_ ? compressor_->cache() : no_rows,
                                  .values = no_rows,
                                  .scale = 1 / std::sqrt(static_cast<float>(row_.rows)),
                                  .output = heads,
                                  .first_row = step.first_row,
                                  .window = window_,
                                  .recent = recent,
                                  .sinks = sinks_};
        indexer_.pick(step, query_input, attention);
        backend.attend_to_rows(attention, step.batch);
        rope_back_.turn(backend, heads, step.own_slots());  // The values had turned with the keys.
        backend.multiply_by_head(heads, {output_groups_, groups});
        backend.matmul(groups, {{{output_, step.output}}});
    }

    int window_;
    Matrix query_down_, row_, queries_, output_groups_, output_;
    Norm query_norm_, head_norm_, row_norm_;
    const float* sinks_;
    Rope rope_, rope_back_;
    RowRing recent_;
    Indexer indexer_;
    size_t room_floats_;
    std::optional<Compressor> compressor_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const CompressedDescription& description, const BlockSetting& setting) {
    return std::make_unique<CompressedMixer>(description, setting);
}

}  // namespace moe
