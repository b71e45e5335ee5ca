#include "libmoe/model/stage.h"

#include <algorithm>

namespace moe {
namespace {

Activations wanted_rows(Activations activations, const Pass& pass) {
    const Activations wanted = activations.rows(0, pass.wanted);
    if (pass.wanted == 0) {
        return wanted;
    }
    activations.settle();
    const Rows rows = activations.residual;
    for (int row = 0, kept = 0; row < rows.count; kept += pass.batch[row++].wants_logits ? 1 : 0) {
        if (pass.batch[row].wants_logits && kept < row) {
            activations.backend->copy(rows[kept], rows[row], sizeof(float) * rows.width);
        }
    }
    return wanted;
}

}  // namespace

Stage::Stage(std::span<Device* const> devices, int first_layer, ExpertEngine& engine, const RunOptions& options,
             HiddenStates hidden_states)
    : first_layer_(first_layer),
      model_layers_(static_cast<int>(devices[0]->model.layers.size())),
      vocabulary_(devices[0]->model.vocabulary),
      engine_(engine),
      routes_every_token_(options.record_routes != nullptr),
      gives_hidden_states_(options.gives_hidden_states),
      hidden_states_(hidden_states),
      feeds_streams_(devices[0]->model.feeds_streams),
      hidden_state_width_(devices[0]->model.hidden_state_width()) {
    std::vector<AllReduce::Member> members;
    for (Device* device : devices) {
        shards_.push_back({device});
        members.push_back({device->memory.backend()->accelerator(), device->workspace.parts});
    }
    if (devices.size() > 1) {
        all_reduce_ = std::make_unique<AllReduce>(members, options.peer_access, options.engine.timeout_seconds);
    }
    if (Accelerator* gpu = backend().accelerator()) {
        done_ = gpu->work().create_event(Event::Kind::plain);
    }
    graphs_in_hand_.resize(devices.size());
}

void Stage::add_layer(const Limits& limits) {
    const int index = first_layer_ + layer_count();
    for (Shard& shard : shards_) {
        shard.layers.emplace_back(shard.device->model, index, limits, shard.device->memory);
        if (shard.layers.size() > 1) {
            shard.layers.end()[-2].guess_for(shard.layers.back());
        }
    }
}

void Stage::add_head(const Matrix* lent) {
    for (int first_token = 0; Shard & shard : shards_) {
        shard.head.emplace(shard.device->model, lent, shard.device->memory);
        shard.first_token = std::exchange(first_token, first_token + shard.head->weights.rows);
    }
}

void Stage::begin(Pass& pass) {
    pass_ = &pass;
    active_ = shards_;
    is_recording_ = false;
    if (pass.rows > 0) {
        enter();
        start_layer();
    }
}

/// It takes the residual from the host.
void Stage::enter() {
    for (Shard& shard : active_) {
        const Workspace& own = shard.device->workspace;
        const Rows residual = pass_->host.residual.rows(0, pass_->rows);
        Activations& activations = shard.activations = own.activations.rows(0, pass_->rows);
        activations.part.shard = static_cast<int>(&shard - shards_.data());
        activations.batch = {own.slots, pass_->runs};
        if (Accelerator* gpu = shard.backend().accelerator()) {
            const MappedCopy copies[] = {mapped_copy_of<float>(residual, activations.residual.data),
                                         {own.slots, pass_->host.slots, pass_->rows * sizeof(TokenSlot)}};
            gpu->copy_mapped(copies);
        } else {
            activations.residual = residual;
            activations.batch.slots = pass_->host.slots;
        }
        if (all_reduce_) {
            all_reduce_->begin(activations.part.shard, is_recording_);
        }
    }
    layer_ = 0;
}

void Stage::start_layer() {
    const int index = first_layer_ + layer_;
    const auto on_each = [&](const char* label, const auto& work) {
        for (Shard& shard : active_) {
            engine_.timeline().on_backend(shard.backend(), {label, index},
                                          [&] { work(shard.layers[layer_], shard.activations); });
        }
    };
    if (has_layers_left()) {
        on_each("mixer", [](const Layer& layer, Activations& activations) { layer.mix(activations); });
        publish();
        collect();
        if (!routes_every_token_) {
            keep_wanted();
        }
    }
    if (has_layers_left()) {
        on_each("feed-forward", [&](const Layer& layer, Activations& activations) {
            layer.start_feed_forward(activations, engine_, all_reduce_.get());
        });
    } else {
        leave();
    }
}

bool Stage::is_ready() const {
    if (has_layers_left()) {
        return !shards_[0].layers[layer_].has_experts() || engine_.is_ready(first_layer_ + layer_);
    }
    return done_ == nullptr || done_->passed();
}

void Stage::advance() {
    const int index = first_layer_ + layer_;
    const std::span<Shard> routing = shards_[0].layers[layer_].has_experts() ? active_ : std::span<Shard>();
    for (Shard& shard : routing) {
        shard.activations.pending.routed = engine_.join(index, shard.activations.part);
    }
    publish();  // while the CPU still works
    for (const Shard& shard : routing) {
        engine_.await_cpu(index, shard.activations.part.shard);
    }
    collect();
    keep_wanted();
    ++layer_;
    start_layer();
}

void Stage::publish() {
    for (const Shard& shard : all_reduce_ ? active_ : std::span<Shard>()) {
        all_reduce_->publish(shard.activations.part.shard, shard.activations.pending, pass_->rows);
    }
}

void Stage::collect() {
    for (Shard& shard : all_reduce_ ? active_ : std::span<Shard>()) {
        Activations& own = shard.activations;
        own.pending = all_reduce_->collect(own.part.shard, own.pending, own.residual);
    }
}

/// After the last mixer, the other rows feed nothing but a record of the routes, or an MTP head.
void Stage::keep_wanted() {
    if (first_layer_ + layer_ + 1 == model_layers_ && hidden_states_ != HiddenStates::of_all) {
        drop_unwanted();
    }
}

void Stage::drop_unwanted() {
    if (pass_->rows > pass_->wanted) {
        for (Shard& shard : active_) {
            shard.activations = wanted_rows(shard.activations, *pass_);
        }
        pass_->rows = pass_->wanted;
    }
}

/// Every shard has them all, so the first gives them. On a GPU they go where the residual came from.
void Stage::queue_hidden_states() {
    Shard& shard = shards_.front();
    Activations& activations = shard.activations;
    activations.settle();
    const ConstRows rows = feeds_streams_ ? activations.residual : shard.head->connection->read(activations).rows;
    activations.writer = nullptr;
    if (Accelerator* gpu = shard.backend().accelerator()) {
        gpu->copy_mapped({{mapped_copy_of(rows, pass_->host.residual.data)}});
    } else {
        take_hidden_states(rows.data);
    }
}

void Stage::take_hidden_states(const float* source) {
    const size_t count = hidden_states_ == HiddenStates::of_all ? pass_->batch.size() : pass_->wanted;
    const int stride = feeds_streams_ ? pass_->host.residual.width : hidden_state_width_;
    for (size_t row = 0; row < count && pass_->hidden_states != nullptr; ++row) {
        std::copy_n(source + row * stride, hidden_state_width_, pass_->hidden_states + row * hidden_state_width_);
    }
}

/// It leaves on the host either the residual or the logits.
void Stage::leave() {
    if (shards_[0].head && hidden_states_ != HiddenStates::of_none && pass_->rows > 0) {
        if (active_.data() == shards_.data()) {
            queue_hidden_states();
        }
        drop_unwanted();
    }
    for (Shard& shard : pass_->rows > 0 ? active_ : std::span<Shard>()) {
        if (shard.head) {
            engine_.timeline().on_backend(shard.backend(), {"logits"}, [&] { queue_logits(shard); });
            continue;
        }
        shard.activations.settle();
        if (Accelerator* gpu = shard.backend().accelerator()) {
            gpu->copy_mapped({{mapped_copy_of<float>(shard.activations.residual, pass_->host.residual.data)}});
        }
    }
    if (done_ && !is_recording_) {
        done_->record();
    }
}

bool Stage::maps_logits() const {
    return shards_[0].head && !backend().is_host() && !gives_hidden_states_ &&
           pass_->wanted <= pass_->host.logits.count;
}

/// Each shard has a stretch of its own.
Rows Stage::mapped_logits(const Shard& shard) const {
    const Rows& all = pass_->host.logits;
    return dense_rows(all.data + static_cast<size_t>(all.count) * shard.first_token, pass_->wanted,
                      shard.head->weights.rows);
}

void Stage::queue_logits(Shard& shard) {
    Backend& backend = shard.backend();
    const Rows logits = dense_rows(pass_->logits, pass_->rows, vocabulary_);
    const BlockInput input = shard.head->connection->read(shard.activations);
    if (gives_hidden_states_) {
        for (int row = 0; row < logits.count && shard.first_token == 0; ++row) {
            backend.copy(logits[row], input.rows[row], sizeof(float) * std::min(input.rows.width, vocabulary_));
        }
        return;
    }
    if (backend.is_host()) {
        shard.head->project(backend, input, logits);
        return;
    }
    const Rows buffer = shard.device->workspace.logits;
    for (int first = 0; first < logits.count; first += buffer.count) {
        const Rows rows = buffer.rows(0, std::min(buffer.count, logits.count - first));
        shard.head->project(backend,
                            rows.count == logits.count ? input : BlockInput{input.rows.rows(first, rows.count)}, rows);
        if (maps_logits()) {
            backend.accelerator()->copy_mapped({{mapped_copy_of<float>(rows, mapped_logits(shard).data)}});
        }
        for (int row = 0; row < rows.count && !maps_logits(); ++row) {
            backend.copy(logits[first + row] + shard.first_token, rows[row], sizeof(float) * rows.width);
        }
    }
}

void Stage::finish() {
    for (const Shard& shard : shards_) {
        shard.backend().synchronize();
        for (int row = 0; row < pass_->wanted && maps_logits(); ++row) {
            const Rows own = mapped_logits(shard);
            std::copy_n(own[row], own.width,
                        pass_->logits + static_cast<size_t>(row) * pass_->host.logits.width + shard.first_token);
        }
    }
    if (shards_[0].head && !backend().is_host()) {
        take_hidden_states(pass_->host.residual.data);
    }
    pass_ = nullptr;
}

/// The devices still have the batch's slots, and each recurrence has its inputs.
void Stage::commit(const Pass& pass, const Run& run, int count) {
    const int first_row = run.first_row + run.firm();
    const Run kept = {run.sequence, 0, run.first_position + run.firm(), count};
    for (const Shard& shard : shards_) {
        Backend& backend = shard.backend();
        const Workspace& workspace = shard.device->workspace;
        TokenSlot* slots = (backend.is_host() ? pass.host.slots : workspace.slots) + first_row;
        for (int row = 0; row < count; ++row) {
            backend.zero(&slots[row].is_tentative, sizeof slots->is_tentative);
        }
        for (const Layer& layer : shard.layers) {
            for (const auto& mixer : layer.mixers()) {
                mixer->commit({backend, {slots, {&kept, 1}}, first_row, Scratch(workspace.activations.scratch, count)});
            }
        }
    }
}

void Stage::record(Pass& pass) {
    pass_ = &pass;
    is_recording_ = true;
    for (Shard& shard : shards_) {
        active_ = {&shard, 1};
        shard.graphs.push_back(engine_.record(*shard.backend().accelerator(), [&] {
            enter();
            for (start_layer(); has_layers_left();) {
                advance();
            }
        }));
    }
    pass_ = nullptr;
}

void Stage::record_in_groups(Pass& pass) {
    pass_ = &pass;
    is_recording_ = true;
    active_ = shards_;
    Shard& shard = shards_.front();
    graphs_in_groups_.resize(max_decode_tokens);
    graphs_in_groups_[pass.rows - 1] = engine_.record(*shard.backend().accelerator(), [&] {
        enter();
        const int scratch_floats = shard.device->workspace.scratch_floats;
        Activations groups[] = {shard.activations.group(BatchPart::Group::first, scratch_floats),
                                shard.activations.group(BatchPart::Group::second, scratch_floats)};
        // Each group waits for the CPU only after the other has been through a mixer.
        for (layer_ = 0; layer_ <= layer_count(); ++layer_) {
            for (Activations& group : groups) {
                if (layer_ > 0 && shard.layers[layer_ - 1].has_experts()) {
                    group.pending.routed = engine_.join(first_layer_ + layer_ - 1, group.part);
                    engine_.await_cpu(first_layer_ + layer_ - 1, 0);
                }
                if (layer_ < layer_count()) {
                    shard.layers[layer_].mix(group);
                    shard.layers[layer_].start_feed_forward(group, engine_, nullptr);
                } else {
                    group.settle();
                }
            }
        }
        leave();
    });
    pass_ = nullptr;
}

void Stage::replay(Pass& pass, bool in_groups) {
    pass_ = &pass;
    layer_ = layer_count();
    const RecordedStep& first = (in_groups ? graphs_in_groups_ : shards_[0].graphs)[pass.rows - 1];
    if (!all_reduce_) {
        engine_.replay(first);
        return;
    }
    std::ranges::transform(shards_, graphs_in_hand_.begin(),
                           [&](const Shard& shard) { return shard.graphs[pass.rows - 1].recording.get(); });
    AllReduce::Replay replay(*all_reduce_, graphs_in_hand_);
    std::ranges::for_each(std::span(graphs_in_hand_).subspan(1), &Recording::start);
    first.calls.empty() ? first.recording->start() : engine_.replay(first);
    replay.finish();
}

std::vector<std::pair<Backend*, StatePart>> Stage::state(int layer, int sequence, std::optional<int> length) const {
    std::vector<std::pair<Backend*, StatePart>> parts;
    for (const Shard& shard : shards_) {
        StateParts own;
        for (const auto& mixer : shard.layers[layer].mixers()) {
            length ? mixer->add_state(sequence, *length, own) : mixer->add_checkpoint(sequence, own);
        }
        for (const StatePart& part : own) {
            parts.emplace_back(&shard.backend(), part);
        }
    }
    std::ranges::stable_sort(parts, {}, [](const auto& each) { return each.second.place; });
    return parts;
}

}  // namespace moe
