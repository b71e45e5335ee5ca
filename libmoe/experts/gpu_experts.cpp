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
                       const EngineOptions& options)
    : around_(around),
      host_(host),
      watches_routes_(options.watch_routes != nullptr),
      pool_(pool_of(around, options)),
      pool_memory_(pool_.size_bytes > 0 ? around.gpu.allocate(pool_.size_bytes) : nullptr),
      uploader_(pool_memory_
                    ? std::optional<Uploader>(std::in_place, around.gpu, workers, around.largest_expert_bytes())
                    : std::nullopt),
      cache_(around, pool_, pool_memory_.get(), uploader_ ? &*uploader_ : nullptr),
      scheduler_(around, workload, pool_, pool_memory_.get(), cache_, uploader_ ? &*uploader_ : nullptr),
      hand_off_(around.gpu, workload, options.timeout_seconds) {
    around.gpu.synchronize();  // The pool is zeroed by the work's queue, and written by the other.
}

void GpuExperts::open_batch(const BatchSize& size) {
    cache_.open_batch(size);
    scheduler_.open_batch(size);
    cpu_is_expected_ = !scheduler_.batch_streams();
}

Mailbox GpuExperts::mailbox(int layer, int tokens) const {
    return tokens <= max_decode_tokens && visits_host(layer) ? hand_off_.mailbox() : Mailbox();
}

ResidentExperts GpuExperts::hand_off(const ExpertCall& call, const Mailbox& filled) {
    call_ = call;
    if (scheduler_.takes(call)) {
        hand_off_.send(cpu_is_expected_ && stored(call.layer).in_ram ? call.input : ConstRows(), call.routes);
        return {};
    }
    const ResidentExperts experts = cache_.has_any(call.layer) ? cache_.for_kernels(call.layer) : ResidentExperts();
    if (filled.input != nullptr) {
        hand_off_.announce();
    } else if (visits_host(call.layer)) {
        hand_off_.send(call.input, call.routes);
    }
    return experts;
}

ExpertSums GpuExperts::wait() {
    if (scheduler_.takes(call_)) {
        return share_out(call_);
    }
    const ExpertCall call = on_host(call_);
    if (visits_host(call.layer) && hand_off_.is_recording()) {
        hand_off_.await_reply();
        recorded_calls_.push_back(call);
    } else if (visits_host(call.layer)) {
        receive(call.layer);
        serve(call);
    }
    return {cache_.has_any(call.layer) ? call_.output : Rows(), stored(call.layer).in_ram ? call.output : Rows()};
}

RecordedStep GpuExperts::record(const std::function<void()>& queue_work) {
    recorded_calls_.clear();
    cache_.forget_sent_table();
    std::unique_ptr<Recording> recording = hand_off_.record(queue_work);
    return {&around_.gpu, std::move(recording), recorded_calls_};
}

void GpuExperts::replay(const RecordedStep& step) {
    HandOff::Replay replay(hand_off_, *step.recording);
    for (const ExpertCall& call : step.calls) {
        around_.timeline.on_host({"wait", call.layer}, [&] { replay.receive(); });
        serve(call);
        replay.reply();
    }
    around_.counts.launch_seconds += replay.finish();
}

ExpertCall GpuExperts::on_host(const ExpertCall& call) const {
    const int tokens = call.input.count;
    return {call.layer, hand_off_.input(tokens, call.input.width), hand_off_.routes(tokens, call.routes.width),
            hand_off_.output(tokens, call.input.width)};
}

void GpuExperts::receive(int layer) {
    around_.timeline.on_host({"wait", layer}, [&] { hand_off_.receive(); });
}

/// A faulty GPU must not send the CPU outside its tables.
void GpuExperts::take_routes(const ExpertCall& call) {
    for (const Route& route : std::span(call.routes.data, static_cast<size_t>(call.routes.count) * call.routes.width)) {
        if (route.expert < 0 || route.expert >= stored(call.layer).setup.experts) {
            throw failure("{}: layer {} was routed to expert {}, which does not exist", around_.gpu.name(), call.layer,
                          route.expert);
        }
    }
    cache_.count_uses(call.layer, call.routes);
    host_.see_routes(call);
}

void GpuExperts::serve(const ExpertCall& call) {
    take_routes(call);
    if (stored(call.layer).in_ram) {
        host_.run_on_cpu(call, cache_.host_table(call.layer));
    }
}

ExpertSums GpuExperts::share_out(const ExpertCall& call) {
    const ExpertCall hosts = on_host(call);
    receive(call.layer);
    take_routes(hosts);
    const bool uses_cpu = scheduler_.split(call.layer, hosts.routes);
    if (uses_cpu && !cpu_is_expected_) {
        hand_off_.send(call.input, {});
    }
    cpu_is_expected_ = uses_cpu || !scheduler_.batch_streams();
    scheduler_.queue(call);
    if (!uses_cpu) {
        return {call.output, {}};
    }
    receive(call.layer);
    host_.run_on_cpu(hosts, scheduler_.on_gpu());
    return {call.output, hosts.output};
}

}  // namespace moe
