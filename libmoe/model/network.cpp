#include "libmoe/model/network.h"

#include <cstring>
#include <utility>

namespace moe {
namespace {

size_t size_bytes(ConstRows rows) {
    return sizeof(float) * rows.count * rows.width;
}

}  // namespace

size_t Network::run(std::span<const BatchToken> batch, float*& logits) {
    if (may_be_running_) {
        synchronize();
    }
    batch = list_runs(batch);
    const auto tokens = static_cast<int>(batch.size());
    const auto wanted = static_cast<int>(std::ranges::count(batch, true, &BatchToken::wants_logits));
    const bool by_graphs = wanted == tokens && tokens <= graph_tokens_;
    try {
        run_pass({batch, wanted, tokens, logits}, by_graphs);
    } catch (const std::exception& error) {
        if (by_graphs) {
            drop_graphs(error.what());
        }
        throw;
    }
    logits += static_cast<size_t>(wanted) * head_->weights.rows;
    if (recorder_) {
        options_.record_routes(recorder_->rows(batch, runs_));
    }
    engine_->timeline().flush();
    return batch.size();
}

void Network::run_pass(Pass pass, bool by_graphs) {
    may_be_running_ = true;
    lap_ = {};
    Timeline& timeline = engine_->timeline();
    engine_->open_batch({pass.rows, recorder_ ? pass.rows : pass.wanted, is_trial_});
    timeline.on_host({"embedding"}, [&] { embed(pass.batch); });
    count_time(*cpu_);
    for (const Stage& stage : stages_) {
        if (by_graphs && !stage.backend().is_host()) {
            timeline.on_backend(stage.backend(), {"graph"}, [&] { engine_->replay(stage.graphs[pass.rows - 1]); });
        } else if (pass.rows > 0) {
            queue_stage(stage, pass);
        }
        if (&stage == &stages_.back()) {
            timeline.on_host({"cache"}, [&] { engine_->close_batch(); });  // while the GPU works on the logits
        }
        stage.backend().synchronize();
        count_time(stage.backend());
    }
    if (logits_are_mapped(pass.wanted)) {
        std::memcpy(pass.logits, pinned_logits_.data, size_bytes(pinned_logits_.rows(0, pass.wanted)));
    }
    may_be_running_ = false;
}

/// Charges a device with the time since the last call, less that of the CPU's experts.
void Network::count_time(Backend& backend) {
    const double expert_seconds = engine_->cpu_seconds() - times_.cpu_experts;
    times_.cpu_experts = engine_->cpu_seconds();
    (backend.is_host() ? times_.cpu_dense : times_.gpu) += std::exchange(lap_, {}).seconds() - expert_seconds;
}

std::span<const BatchToken> Network::list_runs(std::span<const BatchToken> batch) {
    runs_.clear();
    int row = 0;
    for (; row < std::ssize(batch) && row < limits_.batch_tokens; ++row) {
        const BatchToken& token = batch[row];
        if (runs_.empty() || runs_.back().sequence != token.sequence) {
            if (std::ranges::any_of(runs_, [&](const Run& run) { return run.sequence == token.sequence; })) {
                break;
            }
            runs_.push_back({token.sequence, row, token.position, 0});
        }
        ++runs_.back().count;
        host().workspace.slots[row] = {token.sequence, token.position};
    }
    return batch.first(row);
}

void Network::embed(std::span<const BatchToken> batch) {
    constexpr int unpacking_cost = 16;
    const Rows residual = host().workspace.activations.residual;
    processor_.for_rows(static_cast<int>(batch.size()), embedding_.columns * unpacking_cost, [&](int row) {
        float* values = residual[row];
        unpack_row(embedding_, batch[row].token, values);
        std::transform(values, values + embedding_.columns, values,
                       [&](float value) { return value * embedding_scale_; });
    });
}

/// It takes the residual from the host, and leaves there either that or the logits.
void Network::queue_stage(const Stage& stage, Pass& pass) {
    Accelerator* gpu = stage.backend().accelerator();
    const Workspace& hosts = host().workspace;
    Activations activations = stage.device->workspace.activations.first_rows(pass.rows);
    activations.batch = {stage.device->workspace.slots, runs_};
    if (gpu != nullptr) {
        const MappedCopy copies[] = {
            {activations.residual.data, hosts.activations.residual.data, size_bytes(activations.residual)},
            {stage.device->workspace.slots, hosts.slots, pass.rows * sizeof(TokenSlot)}};
        gpu->copy_mapped(copies);
    }
    Timeline& timeline = engine_->timeline();
    for (size_t index = stage.first_layer; index < stage.end_layer; ++index) {
        const Layer& layer = layers_[index];
        const bool is_last = index + 1 == layers_.size();
        timeline.on_backend(stage.backend(), {"mixer", static_cast<int>(index)}, [&] { layer.mix(activations); });
        // What is left feeds nothing but the logits, and any record of the routes.
        activations = is_last && !recorder_ ? keep_wanted(activations, pass.batch) : activations;
        if (activations.residual.count > 0) {
            timeline.on_backend(stage.backend(), {"feed-forward", static_cast<int>(index)},
                                [&] { layer.feed_forward(activations, *engine_); });
        }
        activations = is_last && recorder_ ? keep_wanted(activations, pass.batch) : activations;
    }
    pass.rows = activations.residual.count;
    if (pass.rows > 0 && &stage == &stages_.back()) {
        timeline.on_backend(stage.backend(), {"logits"}, [&] { queue_logits(stage, activations, pass.logits); });
        return;
    }
    if (pass.rows > 0) {
        activations.settle();
    }
    if (pass.rows > 0 && gpu != nullptr) {
        const MappedCopy residual = {hosts.activations.residual.data, activations.residual.data,
                                     size_bytes(activations.residual)};
        gpu->copy_mapped({&residual, 1});
    }
}

Activations Network::keep_wanted(Activations activations, std::span<const BatchToken> batch) {
    const auto count = static_cast<int>(std::ranges::count(batch, true, &BatchToken::wants_logits));
    if (count == std::ssize(batch)) {
        return activations;
    }
    const Activations wanted = activations.first_rows(count);
    if (count == 0) {
        return wanted;
    }
    activations.settle();
    // A copy may not overlap itself, so the rows gather in the free `branch` and then come back.
    const Rows rows = activations.residual;
    for (int row = 0, kept = 0; row < rows.count; ++row) {
        if (batch[row].wants_logits) {
            activations.backend->copy(activations.branch[kept++], rows[row], sizeof(float) * rows.width);
        }
    }
    activations.backend->copy(rows.data, wanted.branch.data, size_bytes(wanted.branch));
    return wanted;
}

bool Network::logits_are_mapped(int rows) const {
    return rows > 0 && rows <= pinned_logits_.count && !stages_.back().backend().is_host();
}

void Network::queue_logits(const Stage& stage, Activations& activations, float* logits) {
    Backend& backend = stage.backend();
    const int count = activations.residual.count;
    const int vocabulary = head_->weights.rows;
    const BlockInput input = activations.settle_and_normalise(head_->norm);
    if (backend.is_host()) {
        backend.project(input, {{{head_->weights, dense_rows(logits, count, vocabulary)}}});
        return;
    }
    const Rows buffer = stage.device->workspace.logits;
    for (int first = 0; first < count; first += buffer.count) {
        const Rows rows = buffer.rows(0, std::min(buffer.count, count - first));
        backend.project(rows.count == count ? input : BlockInput{input.rows.rows(first, rows.count)},
                        {{{head_->weights, rows}}});
        if (logits_are_mapped(count)) {
            const MappedCopy mapped = {pinned_logits_.data, rows.data, size_bytes(rows)};
            backend.accelerator()->copy_mapped({&mapped, 1});
        } else {
            backend.copy(logits + static_cast<size_t>(first) * vocabulary, rows.data, size_bytes(rows));
        }
    }
}

std::vector<Network::Region> Network::state(int sequence, int length, Part part) const {
    std::vector<Region> regions;
    for (const Stage& stage : stages_) {
        for (size_t index = stage.first_layer; index < stage.end_layer; ++index) {
            const Mixer& mixer = layers_[index].mixer();
            if (part == Part::checkpoint && mixer.sequence_state().reach == INT_MAX) {
                continue;
            }
            for (const std::span<std::byte> bytes : mixer.state(sequence, length)) {
                regions.push_back({&stage.backend(), bytes});
            }
        }
    }
    return regions;
}

int Network::reach() const {
    const auto reach_of = [](const Layer& layer) { return layer.mixer().sequence_state().reach; };
    return reach_of(*std::ranges::min_element(layers_, {}, reach_of));
}

void Network::clear(int sequence) const {
    for (const Stage& stage : stages_) {
        for (size_t index = stage.first_layer; index < stage.end_layer; ++index) {
            if (const Mixer& mixer = layers_[index].mixer();
                mixer.sequence_state().kind == SequenceState::Kind::recurrent) {
                for (const std::span<std::byte> bytes : mixer.state(sequence, 0)) {
                    stage.backend().zero(bytes.data(), bytes.size());
                }
            }
        }
    }
}

void Network::synchronize() const {
    for (const auto& [place, each] : devices_) {
        each.memory.backend()->synchronize();
    }
}

}  // namespace moe
