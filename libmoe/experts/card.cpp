#include "libmoe/experts/card.h"

#include <algorithm>
#include <numeric>

#include "libmoe/core/error.h"

namespace moe {
namespace {

/// Up to this many visits, reading an expert for each is quicker than unpacking it once.
constexpr int few_visits = 4;
/// Smaller waves would start the GPU sooner, but leave its launches half empty.
constexpr int least_wave_experts = 8;

size_t largest_expert_bytes(const ExpertCache::Surroundings& around) {
    size_t largest = 0;
    for (const StoredLayer& layer : around.layers) {
        if (layer.setup.caller == &around.gpu && layer.in_ram) {
            largest = std::max(largest, DeviceExperts::expert_bytes(layer.setup.layout));
        }
    }
    return largest;
}

ExpertPool pool_of(const ExpertCache::Surroundings& around, const EngineOptions& options) {
    const auto found = std::ranges::find(options.pools, &around.gpu, &std::pair<Backend*, ExpertPool>::first);
    const size_t largest = largest_expert_bytes(around);
    ExpertPool pool = found == options.pools.end() || largest == 0 ? ExpertPool() : found->second;
    if (std::max(pool.cache_bytes, pool.staging_bytes) > pool.size_bytes) {
        throw bad_input("{}: the cache and the staging buffers must each fit their pool", around.gpu.name());
    }
    pool.staging_bytes = pool.staging_bytes < 2 * largest ? 0 : pool.staging_bytes;
    return pool;
}

/// Rounded down, which takes a little more from the cache at most.
size_t staging_offset(const ExpertPool& pool) {
    return (pool.size_bytes - pool.staging_bytes) / Arena::alignment * Arena::alignment;
}

}  // namespace

Card::Card(const ExpertCache::Surroundings& around, Host& host, cpu::Workers& workers, const Workload& workload,
           const EngineOptions& options)
    : around_(around),
      host_(host),
      watches_routes_(options.watch_routes != nullptr),
      experts_used_(workload.experts_used),
      pool_(pool_of(around, options)),
      pool_memory_(pool_.size_bytes > 0 ? around.gpu.allocate(pool_.size_bytes) : nullptr),
      uploader_(pool_memory_ ? std::optional<Uploader>(std::in_place, around.gpu, workers, largest_expert_bytes(around))
                             : std::nullopt),
      cache_(around, pool_, pool_memory_.get(), uploader_ ? &*uploader_ : nullptr),
      hand_off_(around.gpu, workload, options.patience_seconds),
      visits_(static_cast<size_t>(workload.tokens) * workload.experts_used) {
    if (pool_.staging_bytes > 0) {
        staging_.emplace(around, *uploader_, std::span(pool_memory_.get() + staging_offset(pool_), pool_.staging_bytes),
                         largest_expert_bytes(around));
    }
    on_gpu_.reserve(workload.experts);
    to_send_.reserve(workload.experts);
    missing_visits_.reserve(workload.experts);
    visited_.reserve(workload.experts);
    around.gpu.synchronize();  // The pool is zeroed by the work's queue, and written by the other.
}

int Card::tokens_of(int layer) const {
    return layer + 1 == std::ssize(around_.layers) ? batch_.last_layer_tokens : batch_.tokens;
}

bool Card::streams(int layer, int tokens) const {
    const ExpertLayer& setup = stored(layer).setup;
    return staging_ && is_shared(layer) && tokens > max_decode_tokens &&
           setup.costs.repays_streaming(static_cast<double>(tokens) * experts_used_ / setup.experts);
}

bool Card::is_sorted(const ExpertCall& call) const {
    const int tokens = call.input.count;
    const bool has_many_visits = tokens * call.routes.width > few_visits * stored(call.layer).setup.experts;
    return (batch_streams_ && (staging_->waves() > 0 || streams(call.layer, tokens)) && is_shared(call.layer)) ||
           (tokens > max_decode_tokens && has_many_visits && cache_.has_any(call.layer));
}

void Card::open_batch(const BatchSize& size) {
    batch_ = size;
    cache_.open_batch(size);
    batch_streams_ = false;
    for (int layer = 0; layer < std::ssize(around_.layers) && !batch_streams_; ++layer) {
        batch_streams_ = streams(layer, tokens_of(layer));
    }
    cpu_is_expected_ = !batch_streams_;
    if (batch_streams_) {
        cache_.lend_from(staging_offset(pool_));
        staging_->reset();
        send_ahead(0);
    }
}

void Card::submit(const ExpertCall& call) {
    call_ = call;
    if (is_sorted(call)) {
        hand_off_.send(cpu_is_expected_ && stored(call.layer).in_ram ? call.input : ConstRows(), call.routes);
        return;
    }
    const bool has_any = cache_.has_any(call.layer);
    const ResidentExperts experts = has_any ? cache_.for_kernels(call.layer) : ResidentExperts();
    if (visits_host(call.layer)) {
        hand_off_.send(call.input, call.routes);
    }
    if (has_any) {
        around_.gpu.run_experts(experts, call.input, call.routes, call.output);
    }
}

ExpertSums Card::wait() {
    if (is_sorted(call_)) {
        return run_sorted(call_);
    }
    const ExpertCall call = on_host(call_);
    if (visits_host(call.layer) && hand_off_.is_recording()) {
        hand_off_.await_reply();
        recorded_calls_.push_back(call);
    } else if (visits_host(call.layer)) {
        around_.timeline.on_host({"wait", call.layer}, [&] { hand_off_.receive(); });
        serve(call);
    }
    return {cache_.has_any(call.layer) ? call_.output : Rows(), stored(call.layer).in_ram ? call.output : Rows()};
}

RecordedStep Card::record(const std::function<void()>& queue_work) {
    batch_streams_ = false;
    recorded_calls_.clear();
    cache_.forget_sent_table();
    std::unique_ptr<Recording> recording = hand_off_.record(queue_work);
    return {&around_.gpu, std::move(recording), recorded_calls_};
}

void Card::replay(const RecordedStep& step) {
    HandOff::Replay replay(hand_off_, *step.recording);
    for (const ExpertCall& call : step.calls) {
        around_.timeline.on_host({"wait", call.layer}, [&] { replay.receive(); });
        serve(call);
        replay.reply();
    }
}

ExpertCall Card::on_host(const ExpertCall& call) const {
    const int tokens = call.input.count;
    return {call.layer, hand_off_.input(tokens, call.input.width), hand_off_.routes(tokens, call.routes.width),
            hand_off_.output(tokens, call.input.width)};
}

/// A faulty card must not send the CPU outside its tables.
void Card::take_routes(const ExpertCall& call) {
    for (const Route& route : std::span(call.routes.data, static_cast<size_t>(call.routes.count) * call.routes.width)) {
        if (route.expert < 0 || route.expert >= stored(call.layer).setup.experts) {
            throw failure("{}: layer {} was routed to expert {}, which does not exist", around_.gpu.name(), call.layer,
                          route.expert);
        }
    }
    cache_.count_uses(call.layer, call.routes);
    host_.see_routes(call);
}

void Card::serve(const ExpertCall& call) {
    take_routes(call);
    if (stored(call.layer).in_ram) {
        host_.run_on_cpu(call, cache_.host_table(call.layer));
    }
}

ExpertSums Card::run_sorted(const ExpertCall& call) {
    const ExpertCall hosts = on_host(call);
    around_.timeline.on_host({"wait", call.layer}, [&] { hand_off_.receive(); });
    take_routes(hosts);
    visits_.sort(hosts.routes);
    const bool uses_cpu = split(call);
    if (uses_cpu && !cpu_is_expected_) {
        hand_off_.send(call.input, {});
    }
    cpu_is_expected_ = uses_cpu || !batch_streams_;

    // The link starts first, since it is the likeliest to finish last.
    const bool has_waves = batch_streams_ && is_shared(call.layer);
    const int wave_size = std::max(least_wave_experts, divide_up(static_cast<int>(to_send_.size()), 4));
    std::span<const int> unsent = has_waves ? staging_->send(call.layer, to_send_, wave_size) : std::span<const int>();
    around_.gpu.zero(call.output.data, sizeof(float) * call.output.count * call.output.width);
    add_held_experts(call);
    while (has_waves && staging_->waves() > 0) {
        staging_->use_oldest([&](const Staging::Wave& wave) { add_wave(call, wave); });
        unsent = staging_->send(call.layer, unsent, wave_size);
    }
    if (has_waves) {
        send_ahead(call.layer + 1);
    }
    if (!uses_cpu) {
        return {call.output, {}};
    }
    around_.timeline.on_host({"wait", call.layer}, [&] { hand_off_.receive(); });
    host_.run_on_cpu(hosts, on_gpu_);
    return {call.output, hosts.output};
}

/// Chooses the experts `to_send_`, marks all that are `on_gpu_`, and returns whether any are left to the CPU.
bool Card::split(const ExpertCall& call) {
    const StoredLayer& layer = stored(call.layer);
    const bool may_stream = batch_streams_ && is_shared(call.layer);
    const std::span<const std::byte* const> held = cache_.host_table(call.layer);
    on_gpu_.assign(held.begin(), held.end());
    for (int age = 0; may_stream && age < staging_->waves(); ++age) {
        for (const int expert : staging_->wave(age).experts) {
            on_gpu_[expert] = pool_memory_.get();
        }
    }
    SplitProblem problem = {{}, call.input.count, 0, may_stream && !layer.in_ram->is_pinned()};
    to_send_.clear();
    for (int expert = 0; expert < layer.setup.experts; ++expert) {
        if (visits_.count(expert) > 0 && on_gpu_[expert] == nullptr) {
            to_send_.push_back(expert);
        } else if (visits_.count(expert) > 0) {
            problem.gpu_seconds += layer.setup.costs.on_gpu(visits_.count(expert));
        }
    }
    std::ranges::sort(to_send_, {}, [&](int expert) { return std::pair(-visits_.count(expert), expert); });
    missing_visits_.clear();
    std::ranges::transform(to_send_, std::back_inserter(missing_visits_),
                           [&](int expert) { return static_cast<float>(visits_.count(expert)); });
    problem.visits = missing_visits_;
    to_send_.resize(may_stream ? best_split(layer.setup.costs, problem).streamed : 0);
    for (const int expert : to_send_) {
        on_gpu_[expert] = pool_memory_.get();
    }
    return to_send_.size() < missing_visits_.size();
}

void Card::add_held_experts(const ExpertCall& call) {
    visited_.clear();
    for (int expert = 0; const std::byte* weights : cache_.host_table(call.layer)) {
        if (weights != nullptr) {
            visited_.push_back({weights, visits_.of(expert)});
        }
        ++expert;
    }
    add_visited(call, "held experts");
}

void Card::add_wave(const ExpertCall& call, const Staging::Wave& wave) {
    visited_.clear();
    for (size_t place = 0; place < wave.experts.size(); ++place) {
        visited_.push_back({wave.memory + place * wave.stride_bytes, visits_.of(wave.experts[place])});
    }
    add_visited(call, "streamed experts");
    cache_.keep_best_of(call.layer, wave.experts, wave.memory, wave.stride_bytes);
}

void Card::add_visited(const ExpertCall& call, const char* label) {
    std::erase_if(visited_, [](const VisitedExpert& expert) { return expert.visitors.empty(); });
    // The visitors lie in the order of their experts, so ties fall the same way wherever the weights are.
    std::ranges::sort(visited_, std::greater(), [](const VisitedExpert& expert) {
        return std::pair(expert.visitors.size(), expert.visitors.data());
    });
    if (!visited_.empty()) {
        around_.timeline.on_backend(around_.gpu, {label, call.layer, static_cast<int>(visited_.size())}, [&] {
            around_.gpu.add_experts(stored(call.layer).setup.layout, visited_, call.input, call.output);
        });
    }
}

/// Sends the likeliest experts of the next layer that has any in RAM: as many as cross before its routes are known.
void Card::send_ahead(int first_layer) {
    int layer = first_layer;
    while (layer < std::ssize(around_.layers) && !is_shared(layer)) {
        ++layer;
    }
    // Through the ring, the host would be kept from queueing the very work that is to hide the uploads.
    if (layer == std::ssize(around_.layers) || !streams(layer, tokens_of(layer)) ||
        !stored(layer).in_ram->is_pinned()) {
        return;
    }
    to_send_.clear();
    for (int expert = 0; expert < stored(layer).setup.experts; ++expert) {
        if (cache_.host_table(layer)[expert] == nullptr) {
            to_send_.push_back(expert);
        }
    }
    std::ranges::sort(to_send_, {}, [&](int expert) { return std::pair(-cache_.score_of({layer, expert}), expert); });
    to_send_.resize(std::min<size_t>(to_send_.size(), stored(layer).setup.costs.uploads_ahead(batch_.tokens)));
    staging_->send(layer, to_send_, max_experts);
}

}  // namespace moe
