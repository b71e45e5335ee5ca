#include "libmoe/model/network.h"

#include <utility>

#include "cpu/spinner.h"

namespace moe {

void Network::run(std::span<const BatchToken> tokens, float* logits, float* hidden_states) {
    if (may_be_running_) {
        synchronize();
        std::ranges::for_each(stages_, &Stage::abandon);
    }
    may_be_running_ = true;
    lap_ = {};
    Call call = {tokens, logits, hidden_states};
    const int batch_tokens = overlap_.batch_tokens(static_cast<int>(tokens.size()), limits_.batch_tokens);
    if (passes_.size() > 1 && std::ssize(tokens) > batch_tokens) {
        run_overlapped(call, batch_tokens);
    }
    while (!call.tokens.empty()) {
        Pass& pass = passes_.front();
        open_pass(pass, call, limits_.batch_tokens);
        const Way way = way_of(pass);
        const ExpertCounts before = engine_->counts();
        try {
            run_alone(pass, way);
        } catch (const std::exception& error) {
            if (way != Way::events) {
                drop_graphs(error.what());
            }
            throw;
        }
        follow_hit_rate(before);
        if (recorder_) {
            options_.record_routes(recorder_->rows(pass.batch, pass.runs));
        }
    }
    may_be_running_ = false;
    engine_->timeline().flush();
}

void Network::commit(int sequence, int count) {
    if (!has_recurrence_) {
        return;
    }
    const Pass& pass = passes_.front();
    for (Stage& stage : stages_) {
        stage.commit(pass, *std::ranges::find(pass.runs, sequence, &Run::sequence), count);
    }
}

void Network::open_pass(Pass& pass, Call& call, int max_tokens) {
    std::span<const BatchToken>& tokens = call.tokens;
    pass.runs.clear();
    pass.rows = pass.wanted = 0;
    pass.stage = 0;
    for (; pass.rows < std::ssize(tokens) && pass.rows < max_tokens; ++pass.rows) {
        const BatchToken& token = tokens[pass.rows];
        if (pass.runs.empty() || pass.runs.back().sequence != token.sequence) {
            if (std::ranges::count(pass.runs, token.sequence, &Run::sequence) > 0) {
                break;
            }
            pass.runs.push_back({token.sequence, pass.rows, token.position, 0});
        }
        ++pass.runs.back().count;
        pass.runs.back().tentative += token.is_tentative ? 1 : 0;
        pass.wanted += token.wants_logits ? 1 : 0;
        pass.host.slots[pass.rows] = {token.sequence, token.position, token.is_tentative ? 1 : 0};
    }
    pass.batch = tokens.first(pass.rows);
    tokens = tokens.subspan(pass.rows);
    pass.logits = std::exchange(call.logits, call.logits + static_cast<size_t>(pass.wanted) * vocabulary_);
    pass.hidden_states = call.hidden_states;
    if (call.hidden_states != nullptr) {
        call.hidden_states += static_cast<size_t>(size_of(pass).last_layer_tokens) * hidden_state_width_;
    }

    engine_->timeline().on_host({"embedding"}, [&] { embedder_->run(processor_, pass.batch, pass.host.residual); });
    count_time(*cpu_);
}

BatchSize Network::size_of(const Pass& pass) const {
    return {pass.rows, recorder_ || hidden_states_ == HiddenStates::of_all ? pass.rows : pass.wanted, is_trial_};
}

Network::Way Network::way_of(const Pass& pass) const {
    if (pass.wanted < pass.rows || pass.rows > graph_tokens_) {
        return Way::events;
    }
    // A sequence's tokens need each other's state, so they cannot be in two groups.
    const bool can_alternate = std::ssize(pass.runs) == pass.rows;
    return can_alternate && alternation_.pays(pass.rows, recent_hit_rate_) ? Way::graphs_in_groups : Way::graphs;
}

void Network::follow_hit_rate(const ExpertCounts& before) {
    constexpr double weight = 1.0 / 8;
    recent_hit_rate_ +=
        weight * (engine_->counts().hit_rate_since(before).value_or(recent_hit_rate_) - recent_hit_rate_);
}

void Network::run_alone(Pass& pass, Way way) {
    Timeline& timeline = engine_->timeline();
    engine_->open_batch(size_of(pass));
    for (Stage& stage : stages_) {
        if (way != Way::events && !stage.backend().is_host()) {
            timeline.on_backend(stage.backend(), {"graph"}, [&] { stage.replay(pass, way == Way::graphs_in_groups); });
        } else {
            stage.begin(pass);
        }
        while (stage.has_layers_left()) {
            stage.advance();
        }
        if (&stage == &stages_.back()) {
            timeline.on_host({"cache"}, [&] { engine_->close_batch(); });  // while the GPU works on the logits
        }
        stage.finish();
        count_time(stage.backend());
    }
}

/// The host serves whichever stage is ready. No result depends on that order, since no two stages share a device.
void Network::run_overlapped(Call& call, int batch_tokens) {
    const std::span<const BatchToken>& tokens = call.tokens;
    const auto gpus = static_cast<int>(passes_.size());
    const int batches = divide_up(static_cast<int>(tokens.size()), batch_tokens);
    int opened = 0;
    cpu::Spinner spinner;
    for (int finished = 0; finished < opened || !tokens.empty();) {
        const bool is_first_free = opened == finished || passes_[(opened - 1) % gpus].stage > 0;
        if (!tokens.empty() && opened - finished < gpus && is_first_free) {
            open_pass(passes_[opened++ % gpus], call, batch_tokens);
        }
        bool has_moved = false;
        for (int number = finished; number < opened; ++number) {
            Pass& pass = passes_[number % gpus];
            has_moved |= move_on(pass, overlap_.batches_at(number + static_cast<int>(pass.stage), batches));
        }
        finished += passes_[finished % gpus].stage == stages_.size() ? 1 : 0;
        if (!has_moved) {
            spinner.pause();
        }
    }
}

/// Takes one step, unless that would block.
bool Network::move_on(Pass& pass, int batches_at_once) {
    if (pass.stage == stages_.size()) {
        return false;
    }
    Stage& stage = stages_[pass.stage];
    if (stage.pass() == nullptr) {
        BatchSize size = size_of(pass);
        size.batches_at_once = batches_at_once;
        engine_->open_batch(size, &stage.backend());
        stage.begin(pass);
    } else if (stage.pass() != &pass || !stage.is_ready()) {
        return false;
    } else if (stage.has_layers_left()) {
        stage.advance();
    } else {
        engine_->close_batch(&stage.backend());
        stage.finish();
        ++pass.stage;
    }
    count_time(stage.backend());
    return true;
}

/// Charges a device with the time since the last call, less that of the CPU's experts.
void Network::count_time(Backend& backend) {
    const double expert_seconds = engine_->cpu_seconds() - times_.cpu_experts;
    times_.cpu_experts = engine_->cpu_seconds();
    (backend.is_host() ? times_.cpu_dense : times_.gpu) += std::exchange(lap_, {}).seconds() - expert_seconds;
}

std::vector<Network::Region> Network::state(int sequence, std::optional<int> length) const {
    std::vector<Region> regions;
    if (const std::span tokens = embedder_->state(sequence, length.value_or(0)); !tokens.empty()) {
        regions.push_back({cpu_.get(), tokens});
    }
    for (const Stage& stage : stages_) {
        for (int layer = 0; layer < stage.layer_count(); ++layer) {
            for (const auto& [backend, own] : stage.state(layer, sequence, length)) {
                regions.push_back({backend, own.bytes, own.dropped_bytes});
            }
        }
    }
    return regions;
}

/// Only recurrent state has any bytes at length 0.
void Network::clear(int sequence) const {
    for (const Region& region : state(sequence, 0)) {
        region.backend->zero(region.bytes.data(), region.bytes.size());
    }
}

void Network::synchronize() const {
    for (const auto& [place, each] : devices_) {
        each.memory.backend()->synchronize();
    }
}

}  // namespace moe
