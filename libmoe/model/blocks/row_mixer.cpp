// Attention whose heads are too wide for a `KvCache`, or whose tokens see only what an indexer picks.
#include "libmoe/model/blocks/row_state.h"

namespace moe {
namespace {

class RowMixer final : public Mixer {
public:
    RowMixer(const AttentionDescription& source, const BlockSetting& setting)
        : query_(setting.memory.matrix(source.query)),
          key_(setting.memory.matrix(source.key)),
          value_(setting.memory.matrix(source.value)),
          gate_(setting.memory.matrix(source.gate)),
          output_(setting.memory.matrix(source.output)),
          query_norm_(setting.norm(source.query_norm)),
          key_norm_(setting.norm(source.key_norm)),
          value_norm_(source.normalises_values ? setting.weightless_norm(source.head_width) : Norm()),
          rope_(source.rope, source.head_width, setting.memory),
          scale_(source.scale),
          keys_(make_row_cache(setting.limits.cache_types.keys, source.cache_heads, source.head_width, 1, setting)),
          values_(make_row_cache(setting.limits.cache_types.values, source.cache_heads, source.head_width, 1, setting)),
          indexer_(source.indexer, setting) {}

    int scratch_floats() const override {
        return std::max(indexer_.key_floats(),
                        Scratch::floats_for({query_.rows + key_.rows, value_.rows, gate_.rows, query_.rows}) +
                            indexer_.pick_floats());
    }

    void add_cost(ModelSizes::Layer& sizes) const override {
        indexer_.add_cost(float_work(keys_.heads * (keys_.row_bytes() + values_.row_bytes()), 2.0 * query_.rows), 1,
                          sizes);
    }

    void widen(Workload& workload) const override {
        at_least(workload.row_query_heads, query_.rows / keys_.width);
        indexer_.widen(workload);
    }

    void run(Step step) const override {
        indexer_.store_keys(step);
        Backend& backend = step.backend;
        const Rows turned = step.scratch.take(query_.rows + key_.rows);
        const Rows queries = turned.columns(0, query_.rows);
        const Rows keys = turned.columns(query_.rows, key_.rows);
        const Rows values = step.scratch.take(value_.rows);
        const Rows gates = step.scratch.take(gate_.rows);
        const Rows heads = step.scratch.take(query_.rows);

        const Projection projections[] = {{query_, queries}, {key_, keys}, {value_, values}, {gate_, gates}};
        backend.project(step.input, std::span(projections, gate_.rows > 0 ? 4 : 3));
        backend.normalise(queries, query_norm_, queries);
        backend.normalise(keys, key_norm_, keys);
        if (value_norm_.weights != nullptr) {
            backend.normalise(values, value_norm_, values);
        }
        rope_.turn(backend, turned, step.batch);
        backend.store_rows(keys_, keys, step.batch);
        backend.store_rows(values_, values, step.batch);

        RowAttention attention = {queries, {}, keys_, values_, scale_, heads};
        indexer_.pick(step, step.input, attention);
        backend.attend_to_rows(attention, step.batch);
        if (gate_.rows > 0) {
            backend.gated_matmul(heads, gates, Activation::sigmoid, {output_, step.output});
        } else {
            backend.matmul(heads, {{{output_, step.output}}});
        }
    }

    void add_state(int sequence, int length, StateParts& parts) const override {
        add_row_state(keys_, sequence, length, parts);
        add_row_state(values_, sequence, length, parts);
        indexer_.add_state(sequence, length, parts);
    }

private:
    Matrix query_, key_, value_, gate_, output_;
    Norm query_norm_, key_norm_, value_norm_;
    Rope rope_;
    float scale_;
    RowCache keys_, values_;
    Indexer indexer_;
};

}  // namespace

std::unique_ptr<Mixer> make_row_mixer(const AttentionDescription& description, const BlockSetting& setting) {
    return std::make_unique<RowMixer>(description, setting);
}

}  // namespace moe
