#include "libmoe/experts/cache.h"

#include <algorithm>

namespace moe {
namespace {

/// The host queues this many in a fraction of the time that a GPU takes over the output head.
constexpr int max_uploads = 32;
/// An upload reads RAM as a miss does, so uploads may spend only a part of what the hits save.
constexpr int hits_an_upload = 4;

CachePolicy policy_for(const GpuContext& around, size_t cache_bytes) {
    std::vector<CacheableLayer> layers(around.layers.size());
    std::vector<std::vector<int>> excluded(layers.size());
    for (int layer = 0; layer < around.layer_count(); ++layer) {
        if (const ExpertLayer& setup = around.layers[layer].setup; around.shares(layer)) {
            for (int expert = 0; expert < setup.experts; ++expert) {
                if (!around.owns(layer, expert) || std::ranges::binary_search(setup.resident, expert)) {
                    excluded[layer].push_back(expert);
                }
            }
            layers[layer] = {setup.experts, around.expert_bytes(layer), excluded[layer]};
        }
    }
    return {layers, cache_bytes};
}

size_t experts_of_widest(std::span<const StoredLayer> layers) {
    int most = 0;
    for (const StoredLayer& layer : layers) {
        most = std::max(most, layer.setup.experts);
    }
    return most;
}

}  // namespace

ExpertCache::ExpertCache(const GpuContext& around, const ExpertPool& pool, std::byte* memory, Uploader* uploader)
    : around_(around),
      memory_(memory),
      uploader_(uploader),
      uploads_a_token_(pool.uploads_a_token),
      policy_(policy_for(around, pool.cache_bytes)),
      row_entries_(experts_of_widest(around.layers)),
      host_memory_(around.gpu.allocate_pinned(table_bytes(around.layers.size(), row_entries_))),
      device_table_(around.gpu.allocate(table_bytes(around.layers.size(), row_entries_))),
      host_entries_(reinterpret_cast<const std::byte**>(host_memory_.get())),
      batch_ended_(around.gpu.work().create_event(Event::Kind::plain)),
      uploads_ended_(around.gpu.uploads().create_event(Event::Kind::plain)) {
    std::fill_n(host_entries_, around.layers.size() * row_entries_, nullptr);
    for (int layer = 0; layer < around.layer_count(); ++layer) {
        const StoredLayer& stored = around.layers[layer];
        for (const int expert : stored.setup.resident) {
            entry({layer, expert}) =
                around.owns(layer, expert) ? stored.resident.at(&around.gpu).slice(expert, 0) : nullptr;
        }
    }
    arriving_.reserve(policy_.slots());
}

void ExpertCache::fill() {
    for (int layer = 0; layer < around_.layer_count(); ++layer) {
        for (const int expert : around_.layers[layer].setup.first_cached) {
            if (around_.shares(layer)) {
                policy_.count_use({layer, expert});
            }
        }
    }
    start_uploads(policy_.fill());
    around_.gpu.uploads().synchronize();
    publish_arrivals();
}

bool ExpertCache::has_any(int layer) const {
    return policy_.slots() > 0 || around_.layers[layer].resident.contains(&around_.gpu);
}

std::span<const std::byte* const> ExpertCache::host_table(int layer) const {
    return {&entry({layer, 0}), static_cast<size_t>(around_.layers[layer].setup.experts)};
}

ResidentExperts ExpertCache::for_kernels(int layer) {
    if (!table_is_sent_) {
        const MappedCopy table = {device_table_.get(), host_entries_, table_bytes(around_.layers.size(), row_entries_)};
        around_.gpu.copy_mapped({&table, 1});
        table_is_sent_ = true;
    }
    const auto* table = reinterpret_cast<const std::byte* const*>(device_table_.get());
    return {around_.layers[layer].setup.layout, table + layer * row_entries_, host_table(layer)};
}

void ExpertCache::open_batch(const BatchSize& size) {
    batch_ = size;
    batch_hits_ = 0;
    table_is_sent_ = false;
    policy_.reopen();
    publish_arrivals();
    if (!size.is_trial) {
        policy_.open_batch(size.tokens);
    }
}

void ExpertCache::count_uses(int layer, RowsOf<const Route> routes) {
    if (batch_.is_trial || !around_.layers[layer].in_ram) {
        return;
    }
    int hits = 0;
    int visits = 0;
    for (const Route& route : std::span(routes.data, static_cast<size_t>(routes.count) * routes.width)) {
        if (!around_.owns(layer, route.expert)) {
            continue;
        }
        const ExpertId id = {layer, route.expert};
        policy_.count_use(id);
        hits += policy_.holds(id) ? 1 : 0;
        visits += policy_.holds(id) || entry(id) == nullptr ? 1 : 0;
    }
    batch_hits_ += hits;
    if (batch_.tokens <= max_decode_tokens) {
        around_.counts.decode_visits += visits;
        around_.counts.decode_hits += hits;
        if (layer < std::ssize(around_.counts.of_layers)) {
            around_.counts.of_layers[layer].decode_visits += visits;
            around_.counts.of_layers[layer].decode_hits += hits;
        }
    }
}

void ExpertCache::lend_from(size_t offset) {
    uploads_ended_->wait();
    publish_arrivals();
    evict(policy_.close_from(offset));
}

void ExpertCache::keep_best_of(int layer, std::span<const int> experts, const std::byte* weights, size_t stride_bytes) {
    if (!adapts() || batch_.is_trial) {
        return;
    }
    const std::span<const CachePolicy::Swap> swaps = policy_.choose_among(layer, experts);
    evict(swaps);
    for (const CachePolicy::Swap& swap : swaps) {
        const size_t place = std::ranges::find(experts, swap.incoming.expert) - experts.begin();
        around_.gpu.copy(slot(swap.slot), weights + place * stride_bytes, stride_bytes);
        publish(swap);  // Whatever reads the slot is queued behind the copy.
    }
}

int ExpertCache::affordable_uploads() const {
    bool uses_ring = false;
    for (int layer = 0; layer < around_.layer_count(); ++layer) {
        uses_ring |= around_.shares(layer) && !around_.layers[layer].in_ram->is_pinned();
    }
    // With the last uploads done, the ring is empty, and so many fit into it with no waiting.
    return std::min({static_cast<int>(credit_), 1 + batch_hits_ / hits_an_upload,
                     uses_ring ? Uploader::ring_buffers : max_uploads});
}

void ExpertCache::close_batch() {
    if (!adapts() || batch_.is_trial) {
        return;
    }
    publish_arrivals();
    credit_ = next_credit(credit_, std::min<double>(uploads_a_token_ * batch_.tokens, max_uploads));
    if (const int most = affordable_uploads(); most > 0 && arriving_.empty()) {
        const std::span<const CachePolicy::Swap> swaps = policy_.choose(most);
        evict(swaps);
        start_uploads(swaps);
        credit_ -= static_cast<double>(swaps.size());
        around_.counts.cache_uploads += std::ssize(swaps);
    }
}

void ExpertCache::evict(std::span<const CachePolicy::Swap> swaps) {
    for (const CachePolicy::Swap& swap : swaps) {
        if (swap.outgoing.layer >= 0) {
            entry(swap.outgoing) = nullptr;
            ++around_.counts.evictions;
        }
    }
}

/// If this throws, the slots stay out of use, and no entry leads to them.
void ExpertCache::start_uploads(std::span<const CachePolicy::Swap> swaps) {
    if (swaps.empty()) {
        return;
    }
    Queue& queue = around_.gpu.uploads();
    batch_ended_->record();
    queue.wait_for(*batch_ended_);
    around_.timeline.on_queue(around_.gpu, queue, {"cache", -1, static_cast<int>(swaps.size())}, [&] {
        for (const CachePolicy::Swap& swap : swaps) {
            uploader_->upload(*around_.layers[swap.incoming.layer].in_ram, {&swap.incoming.expert, 1}, slot(swap.slot),
                              0);
        }
    });
    uploads_ended_->record();
    arriving_.assign(swaps.begin(), swaps.end());
}

void ExpertCache::publish(const CachePolicy::Swap& swap) {
    policy_.arrived(swap.slot);
    entry(swap.incoming) = slot(swap.slot);
}

void ExpertCache::publish_arrivals() {
    if (arriving_.empty() || !uploads_ended_->passed()) {
        return;
    }
    for (const CachePolicy::Swap& swap : arriving_) {
        publish(swap);
    }
    arriving_.clear();
}

}  // namespace moe
