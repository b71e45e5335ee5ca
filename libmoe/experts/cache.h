// The experts that one GPU has: those fixed at load, and copies of the most used of the others.
//
// The kernels find them through a table of addresses, and the CPU skips those that its own copy of the table lists.
// The two agree, because an entry appears only once its weights have arrived, and goes before its slot is overwritten,
// and the GPU's copy is renewed in every batch before the CPU is called.
#pragma once

#include "libmoe/experts/cache_policy.h"
#include "libmoe/experts/setup.h"
#include "libmoe/experts/uploader.h"

namespace moe {

class ExpertCache {
public:
    /// With no uploader there is only the table.
    ExpertCache(const GpuContext& around, const ExpertPool& pool, std::byte* memory, Uploader* uploader);

    static size_t table_bytes(size_t layers, size_t experts) { return layers * experts * sizeof(std::byte*); }

    /// Uploads the first experts, and waits for them.
    void fill();

    bool has_any(int layer) const;
    std::span<const std::byte* const> host_table(int layer) const;
    /// The first call of a batch or a recording queues the renewal of the GPU's table.
    ResidentExperts for_kernels(int layer);
    void forget_sent_table() { table_is_sent_ = false; }
    float score_of(ExpertId id) const { return policy_.score_of(id); }

    /// Lists the experts that have arrived. It never waits for one.
    void open_batch(const BatchSize& size);
    void count_uses(int layer, RowsOf<const Route> routes);
    /// Gives up the slots that reach past `offset`, for this batch.
    void lend_from(size_t offset);
    /// Copies into the cache those that are worth it, of experts that lie `stride_bytes` apart in VRAM.
    void keep_best_of(int layer, std::span<const int> experts, const std::byte* weights, size_t stride_bytes);
    /// Starts uploads behind the work that is queued. No more may then be queued that uses experts.
    void close_batch();

private:
    const std::byte*& entry(ExpertId id) const { return host_entries_[id.layer * row_entries_ + id.expert]; }
    std::byte* slot(int number) const { return memory_ + policy_.offset_of(number); }
    bool adapts() const { return uploads_a_token_ > 0 && policy_.slots() > 0; }

    void evict(std::span<const CachePolicy::Swap> swaps);
    void start_uploads(std::span<const CachePolicy::Swap> swaps);
    void publish(const CachePolicy::Swap& swap);
    void publish_arrivals();
    int affordable_uploads() const;

    GpuContext around_;
    std::byte* memory_;
    Uploader* uploader_;
    double uploads_a_token_;
    CachePolicy policy_;

    size_t row_entries_;
    Buffer host_memory_;
    Buffer device_table_;
    const std::byte** host_entries_;
    bool table_is_sent_ = false;

    std::unique_ptr<Event> batch_ended_;
    std::unique_ptr<Event> uploads_ended_;
    std::vector<CachePolicy::Swap> arriving_;
    double credit_ = 0;
    int batch_hits_ = 0;
    BatchSize batch_;
};

}  // namespace moe
