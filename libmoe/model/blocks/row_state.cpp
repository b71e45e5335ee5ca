#include "libmoe/model/blocks/row_state.h"

namespace moe {

RowCache make_row_cache(CacheType type, int heads, int width, int tokens_a_row, const BlockSetting& setting) {
    RowCache cache = {nullptr, type, heads, width, divide_up(setting.limits.context, tokens_a_row), tokens_a_row};
    cache.data = setting.memory.zeroed<std::byte>(cache.offset(setting.limits.sequences, 0, 0));
    return cache;
}

void add_row_state(const RowCache& cache, int sequence, int length, StateParts& parts) {
    const size_t size_bytes = cache.offset(0, 0, length / cache.tokens_a_row);
    for (int head = 0; head < cache.heads && size_bytes > 0; ++head) {
        parts.push_back({{cache.data + cache.offset(sequence, head, 0), size_bytes}});
    }
}

RowRing::RowRing(int tokens, int width, const BlockSetting& setting)
    : capacity_(tokens > 0 ? tokens + max_decode_tokens - 1 : 0),
      sequence_floats_(static_cast<size_t>(capacity_) * width),
      rows_(setting.memory.zeroed<float>(setting.limits.sequences * sequence_floats_)) {}

void RowRing::add_state(int sequence, StateParts& parts) const {
    if (capacity_ > 0) {
        parts.push_back({std::as_writable_bytes(std::span(rows_ + sequence * sequence_floats_, sequence_floats_))});
    }
}

Compressor::Compressor(const CompressorDescription& source, CacheType type, const BlockSetting& setting)
    : values_(setting.memory.matrix(source.values)),
      gates_(setting.memory.matrix(source.gates)),
      token_norm_(setting.norm(source.token_norm)),
      norm_(setting.norm(source.norm)),
      rope_(source.rope, source.width(), setting.memory),
      pooling_{{}, source.group, source.overlaps, setting.memory.vector(source.biases), {}},
      recent_(source.group > 1 ? pooling_.members() : 0, values_.rows + gates_.rows, setting),
      cache_(make_row_cache(type, 1, source.width(), source.group, setting)) {
    constexpr float layer_norm_epsilon = 1e-6F;  // whatever that of the model's other norms
    token_norm_.epsilon = layer_norm_epsilon;
    token_norm_.bias = setting.memory.vector(source.token_norm_bias);
}

void Compressor::run(Step step) const {
    Backend& backend = step.backend;
    const Rows both = step.scratch.take(values_.rows + gates_.rows);
    Rows rows = both.columns(0, values_.rows);
    const Projection projections[] = {{values_, rows}, {gates_, both.columns(values_.rows, gates_.rows)}};
    backend.project(step.input, std::span(projections, gates_.rows > 0 ? 2 : 1));
    if (token_norm_.weights != nullptr) {
        backend.normalise(rows, token_norm_, rows);
    }
    if (pooling_.group > 1) {
        Pooling pooling = pooling_;
        pooling.recent = recent_.with(both);
        pooling.output = rows = step.scratch.take(cache_.width);
        backend.pool(pooling, step.batch);
        backend.remember(pooling.recent, step.batch);
    }
    if (norm_.weights != nullptr) {
        backend.normalise(rows, norm_, rows);
    }
    rope_.turn(backend, rows, step.batch, pooling_.group - 1);
    backend.store_rows(cache_, rows, step.batch);
}

void Compressor::add_state(int sequence, int length, StateParts& parts) const {
    add_row_state(cache_, sequence, length, parts);
    recent_.add_state(sequence, parts);
}

Indexer::Indexer(const std::optional<IndexerDescription>& source, const BlockSetting& setting) {
    if (!source) {
        return;
    }
    picks_ = source->picks;
    block_rows_ = source->block_rows;
    carried_ = source->carried;
    if (source->keys.values) {
        keys_.emplace(source->keys, CacheType::f16, setting);
    }
    queries_ = setting.memory.matrix(source->queries);
    head_weights_ = setting.memory.matrix(source->head_weights);
    query_norm_ = setting.norm(source->query_norm);
}

void Indexer::add_cost(const Work& row, int tokens_a_row, ModelSizes::Layer& sizes) const {
    (picks_ > 0 ? sizes.picked_position : sizes.position) = row.times(1.0 / tokens_a_row);
    sizes.picked_positions = picks_ * block_rows_ * tokens_a_row;
    if (keys_) {
        sizes.position = float_work(keys_->cache().row_bytes(), queries_.rows).times(1.0 / keys_->cache().tokens_a_row);
    }
}

void Indexer::widen(Workload& workload) const {
    at_least(workload.indexed_rows, keys_ ? keys_->cache().capacity : 0);
}

void Indexer::add_state(int sequence, int length, StateParts& parts) const {
    if (keys_) {
        keys_->add_state(sequence, length, parts);
    }
}

void Indexer::store_keys(const Step& step) const {
    if (keys_) {
        keys_->run(step);
    }
}

/// A batch that is being recorded has no runs, and must serve any position.
bool Indexer::has_a_choice(const BatchView& batch) const {
    const auto is_long = [&](const Run& run) {
        return keys_->cache().rows_up_to(run.first_position + run.count - 1) > picks_;
    };
    return keys_ && (batch.runs.empty() ? keys_->cache().capacity > picks_ : std::ranges::any_of(batch.runs, is_long));
}

void Indexer::pick(Step& step, const BlockInput& query_input, RowAttention& attention) const {
    if (picks_ == 0) {
        return;
    }
    const RowsOf<int32_t> picks =
        as_integers(carried_ ? step.carried.columns(*carried_, picks_) : step.scratch.take(picks_));
    attention.picks = picks;
    attention.block_rows = block_rows_;
    if (!has_a_choice(step.batch)) {
        return;
    }
    Backend& backend = step.backend;
    const Rows queries = step.scratch.take(queries_.rows);
    const Rows weights = head_weights_.rows > 0 ? step.scratch.take(head_weights_.rows) : Rows();
    backend.project(query_input, {{{queries_, queries}}});
    if (weights.data != nullptr) {
        backend.project(step.input, {{{head_weights_, weights}}});
    }
    if (query_norm_.weights != nullptr) {
        backend.normalise(queries, query_norm_, queries);
    }
    keys_->rope().turn(backend, queries, step.own_slots());
    backend.search_index({queries, weights, keys_->cache(), picks, step.first_row}, step.batch);
}

}  // namespace moe
