#include "libmoe/model/blocks/row_state.h"

namespace moe {
namespace {

class LatentMixer final : public Mixer {
public:
    LatentMixer(const LatentDescription& source, const BlockSetting& setting)
        : heads_(source.heads),
          scale_(source.scale),
          query_down_(setting.memory.matrix(source.query_down)),
          latent_(setting.memory.matrix(source.latent)),
          plain_queries_(setting.memory.matrix(source.plain_queries)),
          turned_queries_(setting.memory.matrix(source.turned_queries)),
          keys_(setting.memory.matrix(source.keys)),
          values_(setting.memory.matrix(source.values)),
          output_(setting.memory.matrix(source.output)),
          query_norm_(setting.norm(source.query_norm)),
          latent_norm_(setting.norm(source.latent_norm)),
          rope_(source.rope, 2 * source.rope.pairs, setting.memory),
          cache_(make_row_cache(setting.limits.cache_types.keys, 1, latent_.rows, 1, setting)),
          indexer_(source.indexer, setting),
          room_floats_(setting.piece_floats(
              Scratch::floats_for({plain_queries_.rows, turned_queries_.rows, keys_.rows, keys_.rows, values_.rows}) +
              indexer_.pick_floats())) {}

    int scratch_floats() const override {
        return std::max(indexer_.key_floats(), Scratch::floats_for({latent_.rows, query_down_.rows}));
    }
    size_t room_floats() const override { return room_floats_; }

    void add_cost(ModelSizes::Layer& sizes) const override {
        indexer_.add_cost(float_work(cache_.row_bytes(), heads_ * (cache_.width + latent_norm_.width)), 1, sizes);
    }

    void widen(Workload& workload) const override {
        at_least(workload.row_query_heads, heads_);
        at_least(workload.head_columns, std::max(plain_queries_.rows, keys_.rows));
        indexer_.widen(workload);
    }

    void run(Step step) const override {
        indexer_.store_keys(step);
        Backend& backend = step.backend;
        const Rows rows = step.scratch.take(latent_.rows);
        const Rows latents = rows.columns(0, latent_norm_.width);
        const Rows narrow = step.scratch.take(query_down_.rows);
        const bool narrows = query_down_.rows > 0;

        const Projection projections[] = {{latent_, rows}, {query_down_, narrow}};
        backend.project(step.input, std::span(projections, narrows ? 2 : 1));
        backend.normalise(latents, latent_norm_, latents);
        rope_.turn(backend, rows.columns(latents.width, rows.width - latents.width), step.batch);
        backend.store_rows(cache_, rows, step.batch);
        if (narrows) {
            backend.normalise(narrow, query_norm_, narrow);
        }
        step.in_pieces([&](Step piece) { attend(piece, narrows ? BlockInput{piece.own(narrow)} : piece.input); });
    }

    void add_state(int sequence, int length, StateParts& parts) const override {
        add_row_state(cache_, sequence, length, parts);
        indexer_.add_state(sequence, length, parts);
    }

private:
    void attend(Step step, const BlockInput& query_input) const {
        Backend& backend = step.backend;
        const Rows plain = step.scratch.take(plain_queries_.rows);
        const Rows turned = step.scratch.take(turned_queries_.rows);
        const Rows queries = step.scratch.take(keys_.rows);
        const Rows gathered = step.scratch.take(keys_.rows);
        const Rows heads = step.scratch.take(values_.rows);

        const Projection projections[] = {{plain_queries_, plain}, {turned_queries_, turned}};
        backend.project(query_input, std::span(projections, turned.width > 0 ? 2 : 1));
        rope_.turn(backend, turned, step.own_slots());
        backend.multiply_by_head(plain, {keys_, queries});
        RowAttention attention = {queries, turned,   cache_,        {.width = latent_norm_.width},
                                  scale_,  gathered, step.first_row};
        indexer_.pick(step, query_input, attention);
        backend.attend_to_rows(attention, step.batch);
        backend.multiply_by_head(gathered, {values_, heads});
        backend.matmul(heads, {{{output_, step.output}}});
    }

    int heads_;
    float scale_;
    Matrix query_down_, latent_, plain_queries_, turned_queries_, keys_, values_, output_;
    Norm query_norm_, latent_norm_;
    Rope rope_;
    RowCache cache_;
    Indexer indexer_;
    size_t room_floats_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const LatentDescription& description, const BlockSetting& setting) {
    return std::make_unique<LatentMixer>(description, setting);
}

}  // namespace moe
