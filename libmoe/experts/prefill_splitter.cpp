#include "libmoe/experts/prefill_splitter.h"

#include <algorithm>

namespace moe {
namespace {

/// Up to this many visits, reading an expert for each is quicker than sorting them on the host.
constexpr int few_visits = 4;
/// Smaller waves would start the GPU sooner, but leave its launches half empty.
constexpr int least_wave_experts = 8;
/// Stands for the address of an expert that is on its way.
constexpr std::byte in_a_wave{};

}  // namespace

PrefillSplitter::PrefillSplitter(const GpuContext& around, const Workload& workload, const ExpertPool& pool,
                                 std::byte* memory, ExpertCache& cache, Uploader* uploader)
    : around_(around),
      cache_(cache),
      experts_used_(workload.experts_used),
      staging_offset_((pool.size_bytes - pool.staging_bytes) / Arena::alignment * Arena::alignment),
      visits_(static_cast<size_t>(workload.tokens) * workload.experts_used),
      upload_ranks_(workload.experts) {
    if (uploader != nullptr && pool.staging_bytes >= 2 * around.largest_expert_bytes()) {
        staging_.emplace(around, *uploader, std::span(memory + staging_offset_, pool.staging_bytes));
    }
    on_gpu_.reserve(workload.experts);
    to_send_.reserve(workload.experts);
    missing_visits_.reserve(workload.experts);
    visited_.reserve(workload.experts);
}

int PrefillSplitter::tokens_of(int layer) const {
    return layer + 1 == around_.layer_count() ? batch_.last_layer_tokens : batch_.tokens;
}

bool PrefillSplitter::repays_streaming(int layer, int tokens) const {
    return staging_ && around_.shares(layer) && tokens > max_decode_tokens &&
           costs(layer).repays_streaming(static_cast<double>(tokens) * experts_used_ / setup(layer).experts);
}

void PrefillSplitter::open_batch(const BatchSize& size) {
    batch_ = size;
    batch_streams_ = false;
    for (int layer = size.first_layer; layer < around_.layer_count() && !batch_streams_; ++layer) {
        batch_streams_ = repays_streaming(layer, tokens_of(layer));
    }
    if (batch_streams_) {
        cache_.lend_from(staging_offset_);
        staging_->reset();
        send_ahead(size.first_layer);
    }
}

bool PrefillSplitter::takes(const ExpertCall& call) const {
    const int tokens = call.input.count;
    const bool has_many_visits = tokens * call.routes.width > few_visits * setup(call.layer).experts;
    return repays_streaming(call.layer, tokens) ||
           (tokens > max_decode_tokens && has_many_visits && cache_.has_any(call.layer));
}

ExpertCosts PrefillSplitter::costs(int layer) const {
    return setup(layer).costs.shared_by(batch_.batches_at_once * setup(layer).shards());
}

/// Orders `to_send_` by what each gives for its time on the link. Of two that give as much, the nearer comes first.
template <class UseOf>
void PrefillSplitter::rank_uploads(int layer, const UseOf& use_of) {
    const ExpertCosts& costs = setup(layer).costs;
    const int slices = setup(layer).layout.slices();
    for (const int expert : to_send_) {
        int far_slices = 0;
        for (int slice = 0; slice < slices && costs.near_node >= 0; ++slice) {
            far_slices += around_.layers[layer].in_ram->node_of(expert, slice) == costs.near_node ? 0 : 1;
        }
        upload_ranks_[expert] = {-use_of(expert) / (slices + far_slices * (costs.far_factor - 1)), far_slices, expert};
    }
    std::ranges::sort(to_send_, {}, [&](int expert) { return upload_ranks_[expert]; });
}

bool PrefillSplitter::split(int layer, RowsOf<const Route> host_routes) {
    visits_.sort(host_routes);
    const std::span<const std::byte* const> held = cache_.host_table(layer);
    on_gpu_.assign(held.begin(), held.end());
    for (int age = 0; may_stream(layer) && age < staging_->waves(); ++age) {
        for (const int expert : staging_->wave(age).experts) {
            on_gpu_[expert] = &in_a_wave;
        }
    }
    double gpu_seconds = 0;
    to_send_.clear();
    for (int expert = 0; expert < setup(layer).experts; ++expert) {
        if (visits_.count(expert) > 0 && on_gpu_[expert] == nullptr && around_.owns(layer, expert)) {
            to_send_.push_back(expert);
        } else if (visits_.count(expert) > 0 && on_gpu_[expert] != nullptr) {
            gpu_seconds += setup(layer).costs.on_gpu(visits_.count(expert));
        }
    }
    rank_uploads(layer, [&](int expert) { return visits_.count(expert); });
    missing_visits_.clear();
    std::ranges::transform(to_send_, std::back_inserter(missing_visits_),
                           [&](int expert) { return static_cast<float>(visits_.count(expert)); });

    int streamed = 0;
    if (may_stream(layer)) {
        const bool uses_ring = !around_.layers[layer].in_ram->is_pinned();
        streamed = best_split(costs(layer), {missing_visits_, host_routes.count, gpu_seconds, uses_ring}).streamed;
    }
    to_send_.resize(streamed);
    for (const int expert : to_send_) {
        on_gpu_[expert] = &in_a_wave;
    }
    return to_send_.size() < missing_visits_.size();
}

void PrefillSplitter::queue(const ExpertCall& call) {
    around_.gpu.open_experts(setup(call.layer).layout, call.input, call.output);
    if (!may_stream(call.layer)) {
        add_held_experts(call);
        return;
    }
    // The link starts first, since it is the likeliest to finish last.
    const int wave_size = std::max(least_wave_experts, divide_up(static_cast<int>(to_send_.size()), 4));
    std::span<const int> unsent = staging_->send(call.layer, to_send_, wave_size);
    add_held_experts(call);
    while (staging_->waves() > 0) {
        staging_->use_oldest([&](const Staging::Wave& wave) { add_wave(call, wave); });
        unsent = staging_->send(call.layer, unsent, wave_size);
    }
    send_ahead(call.layer + 1);
}

void PrefillSplitter::add_held_experts(const ExpertCall& call) {
    visited_.clear();
    for (int expert = 0; const std::byte* weights : cache_.host_table(call.layer)) {
        if (weights != nullptr) {
            visited_.push_back({weights, visits_.of(expert)});
        }
        ++expert;
    }
    add_visited(call, "held experts");
}

void PrefillSplitter::add_wave(const ExpertCall& call, const Staging::Wave& wave) {
    visited_.clear();
    for (size_t place = 0; place < wave.experts.size(); ++place) {
        visited_.push_back({wave.memory + place * wave.stride_bytes, visits_.of(wave.experts[place])});
    }
    add_visited(call, "streamed experts");
    cache_.keep_best_of(call.layer, wave.experts, wave.memory, wave.stride_bytes);
}

void PrefillSplitter::add_visited(const ExpertCall& call, const char* label) {
    std::erase_if(visited_, [](const VisitedExpert& expert) { return expert.visitors.empty(); });
    // The visitors lie in the order of their experts, so ties fall the same way wherever the weights are.
    std::ranges::sort(visited_, std::greater(), [](const VisitedExpert& expert) {
        return std::pair(expert.visitors.size(), expert.visitors.data());
    });
    if (!visited_.empty()) {
        around_.timeline.on_backend(around_.gpu, {label, call.layer, static_cast<int>(visited_.size())},
                                    [&] { around_.gpu.add_experts(visited_); });
    }
}

/// Sends the likeliest experts of the next layer that has any in RAM: as many as cross before its routes are known.
void PrefillSplitter::send_ahead(int first_layer) {
    int layer = first_layer;
    while (layer < around_.layer_count() && !around_.shares(layer)) {
        ++layer;
    }
    // Through the ring, the host would be kept from queueing the very work that is to hide the uploads.
    if (layer == around_.layer_count() || !repays_streaming(layer, tokens_of(layer)) ||
        !around_.layers[layer].in_ram->is_pinned()) {
        return;
    }
    to_send_.clear();
    for (int expert = 0; expert < setup(layer).experts; ++expert) {
        if (cache_.host_table(layer)[expert] == nullptr && around_.owns(layer, expert)) {
            to_send_.push_back(expert);
        }
    }
    rank_uploads(layer, [&](int expert) { return cache_.score_of({layer, expert}); });
    to_send_.resize(std::min<size_t>(to_send_.size(), setup(layer).costs.uploads_ahead(batch_.tokens)));
    staging_->send(layer, to_send_, max_experts);
}

}  // namespace moe
