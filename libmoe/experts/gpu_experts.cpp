#include "libmoe/experts/gpu_experts.h"

#include <algorithm>

#include "core/error.h"

namespace moe {
namespace {

ExpertPool pool_of(const GpuContext& around, const EngineOptions& options) {
    const auto found = std::ranges::find(options.pools, &around.gpu, &std::pair<Backend*, ExpertPool>::first);
    const ExpertPool pool =
        found == options.pools.end() || around.largest_expert_bytes() == 0 ? ExpertPool() : found->second;
    if (std::max(pool.cache_bytes, pool.staging_bytes) > pool.size_bytes) {
        throw bad_input("{}: the cache and the staging buffers must each fit their pool", around.gpu.name());
    }
    return pool;
}

}  // namespace

GpuExperts::GpuExperts(const GpuContext& around, Host& host, cpu::Workers& workers, const Workload& workload,
                       const EngineOptions& options, GpuExperts* lead)
    : around_(around),
      host_(host),
      lead_(lead != nullptr ? *lead : *this),
      watches_routes_(options.watch_routes != nullptr),
      looks_ahead_(options.lookahead != EngineOptions::Lookahead::never),
      reading_list_(workers.reading_list(0)),
      pool_(pool_of(around, options)),
      pool_memory_(pool_.size_bytes > 0 ? around.gpu.allocate(pool_.size_bytes) : nullptr),
      uploader_(pool_memory_
                    ? std::optional<Uploader>(std::in_place, around.gpu, workers, around.largest_expert_bytes())
                    : std::nullopt),
      cache_(around, pool_, pool_memory_.get(), uploader_ ? &*uploader_ : nullptr),
      scheduler_(around, workload, pool_, pool_memory_.get(), cache_, uploader_ ? &*uploader_ : nullptr),
      hand_off_(around.gpu, leads() ? workload : Workload(), options.timeout_seconds) {
    if (!leads()) {
        lead_.team_.push_back(this);
        lead_.team_table_.reserve(workload.experts);
    }
    around.gpu.synchronize();  // The pool is zeroed by the work's queue, and written by the other.
}

void GpuExperts::open_batch(const BatchSize& size, bool wants_guesses) {
    hand_off_.ask_for_guesses(wants_guesses);
    cache_.open_batch(size);
    scheduler_.open_batch(size);
    cpu_is_expected_ = !scheduler_.batch_streams();
}

Mailbox GpuExperts::mailbox(int layer, const BatchPart& part, int tokens) const {
    if (!leads() || tokens > max_decode_tokens || !visits_host(layer)) {
        return {};
    }
    // Groups that take turns leave the CPU no time to read ahead.
    const bool guesses = looks_ahead_ && part.group == BatchPart::Group::only && layer + 1 < around_.layer_count() &&
                         around_.shares(layer + 1);
    return hand_off_.mailbox(part.first_token, guesses);
}

ResidentExperts GpuExperts::hand_off(const ExpertCall& call, const Mailbox& filled) {
    call_ = group_calls_[call.part.group == BatchPart::Group::second ? 1 : 0] = call;
    is_shared_out_ =
        std::ranges::any_of(lead_.team_, [&](const GpuExperts* each) { return each->scheduler_.takes(call); });
    if (is_shared_out_) {
        if (leads()) {
            hand_off_.send(cpu_is_expected_ && stored(call.layer).in_ram ? call.input : ConstRows(), call.routes);
        }
        return {};
    }
    const ResidentExperts experts = cache_.has_any(call.layer) ? cache_.for_kernels(call.layer) : ResidentExperts();
    // A partner sends nothing. But the host must not change its table before the GPU has a copy.
    if (filled.input != nullptr || (!leads() && !hand_off_.is_recording())) {
        hand_off_.announce();
    } else if (leads() && visits_host(call.layer)) {
        hand_off_.send(call.input, call.routes);
    }
    return experts;
}

bool GpuExperts::is_ready() const {
    return !(is_shared_out_ || visits_host(call_.layer)) || hand_off_.has_arrived();
}

ExpertSums GpuExperts::join(const BatchPart& part) {
    call_ = group_calls_[part.group == BatchPart::Group::second ? 1 : 0];
    const ExpertCall call = lead_.on_host(call_);
    if (is_shared_out_) {
        uses_cpu_ = leads() ? share_out(call) : lead_.uses_cpu_;
        return {call_.output, uses_cpu_ ? call.output : Rows()};
    }
    if (leads() && visits_host(call.layer) && hand_off_.is_recording()) {
        recorded_calls_.push_back(call);
    } else if (leads() && visits_host(call.layer)) {
        receive(call.layer);
        serve(call);
    }
    return {cache_.has_any(call.layer) ? call_.output : Rows(), stored(call.layer).in_ram ? call.output : Rows()};
}

void GpuExperts::await_cpu() {
    if (hand_off_.is_recording() && visits_host(call_.layer)) {
        hand_off_.await_reply(lead_.hand_off_);
    }
}

RecordedStep GpuExperts::record(const std::function<void()>& queue_work) {
    recorded_calls_.clear();
    cache_.forget_sent_table();
    std::unique_ptr<Recording> recording = hand_off_.record(queue_work);
    return {&around_.gpu, std::move(recording), recorded_calls_};
}

void GpuExperts::replay(const RecordedStep& step) {
    HandOff::Replay replay(hand_off_, *step.recording, team_.size() == 1);
    for (const ExpertCall& call : step.calls) {
        around_.timeline.on_host({"wait", call.layer}, [&] { replay.receive(reading_list_); });
        serve(call);
        replay.reply();
    }
    around_.counts.launch_seconds += replay.finish();
}

ExpertCall GpuExperts::on_host(const ExpertCall& call) const {
    const int tokens = call.input.count;
    const int first = call.part.first_token;
    return {call.layer, hand_off_.input(first, tokens, call.input.width),
            hand_off_.routes(first, tokens, call.routes.width), hand_off_.output(first, tokens, call.input.width),
            call.part};
}

void GpuExperts::receive(int layer) {
    around_.timeline.on_host({"wait", layer}, [&] {
        for (GpuExperts* member : team_) {
            member->hand_off_.receive();
        }
    });
}

/// A faulty GPU must not send the CPU outside its tables.
void GpuExperts::take_routes(const ExpertCall& call) {
    for (const Route& route : std::span(call.routes.data, static_cast<size_t>(call.routes.count) * call.routes.width)) {
        if (route.expert < 0 || route.expert >= stored(call.layer).setup.experts) {
            throw failure("{}: layer {} was routed to expert {}, which does not exist", around_.gpu.name(), call.layer,
                          route.expert);
        }
    }
    for (GpuExperts* member : team_) {
        member->cache_.count_uses(call.layer, call.routes);
    }
    host_.see_routes(call);
}

template <class TableOf>
std::span<const std::byte* const> GpuExperts::held_by_team(const TableOf& table_of) {
    if (team_.size() == 1) {
        return table_of(*this);
    }
    team_table_.resize(table_of(*this).size());
    for (int expert = 0; expert < std::ssize(team_table_); ++expert) {
        team_table_[expert] = table_of(*team_[shard_of_expert(expert, static_cast<int>(team_.size()))])[expert];
    }
    return team_table_;
}

std::span<const std::byte* const> GpuExperts::cached_by_team(int layer) {
    return held_by_team([&](const GpuExperts& each) { return each.cache_.host_table(layer); });
}

void GpuExperts::serve(const ExpertCall& call) {
    take_routes(call);
    if (stored(call.layer).in_ram) {
        host_.run_on_cpu(call, cached_by_team(call.layer));
    }
    take_guesses(call);
}

void GpuExperts::take_guesses(const ExpertCall& call) {
    const RowsOf<Route> guesses = hand_off_.guesses(call.routes.count, call.routes.width);
    if (guesses.data->expert != HandOff::no_guess) {
        host_.expect(call.layer + 1, guesses, cached_by_team(call.layer + 1));
        guesses.data->expert = HandOff::no_guess;
    }
}

/// Returns whether the CPU took a share.
bool GpuExperts::share_out(const ExpertCall& call) {
    receive(call.layer);
    take_routes(call);
    bool uses_cpu = false;
    for (GpuExperts* member : team_) {
        uses_cpu |= member->scheduler_.split(call.layer, call.routes);
    }
    if (uses_cpu && !cpu_is_expected_) {
        hand_off_.send(call_.input, {});
    }
    cpu_is_expected_ = uses_cpu || !scheduler_.batch_streams();
    for (GpuExperts* member : team_) {
        member->scheduler_.queue(member->call_);
    }
    if (uses_cpu) {
        receive(call.layer);
        host_.run_on_cpu(call, held_by_team([](const GpuExperts& each) { return each.scheduler_.on_gpu(); }));
    }
    return uses_cpu;
}

}  // namespace moe
