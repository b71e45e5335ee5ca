// Shares out a call of many tokens, once the host has its routes. The GPU takes the experts that it holds, the busiest
// of the others stream to it, and the CPU is left the rest.
#pragma once

#include <tuple>

#include "libmoe/experts/cache.h"
#include "libmoe/experts/staging.h"
#include "libmoe/experts/tokens_by_expert.h"

namespace moe {

class PrefillSplitter {
public:
    /// `memory` is the pool's. The uploader may be null if that has no staging buffers.
    PrefillSplitter(const GpuContext& around, const Workload& workload, const ExpertPool& pool, std::byte* memory,
                    ExpertCache& cache, Uploader* uploader);

    /// If the batch is to stream, it takes the buffers from the cache and sends the first layer's experts ahead.
    void open_batch(const BatchSize& size);
    bool batch_streams() const { return batch_streams_; }

    /// Whether a call is one for this class. The kernels do better with few tokens by themselves.
    bool takes(const ExpertCall& call) const;
    /// Returns whether any experts are left to the CPU.
    bool split(int layer, RowsOf<const Route> host_routes);
    /// Queues the uploads and the GPU's work of the latest split, and then the next layer's first uploads.
    void queue(const ExpertCall& call);
    /// Not null for each expert that the GPU takes.
    std::span<const std::byte* const> on_gpu() const { return on_gpu_; }

private:
    const ExpertLayer& setup(int layer) const { return around_.layers[layer].setup; }
    ExpertCosts costs(int layer) const;
    int tokens_of(int layer) const;
    bool repays_streaming(int layer, int tokens) const;
    bool may_stream(int layer) const { return batch_streams_ && around_.shares(layer); }

    template <class UseOf>
    void rank_uploads(int layer, const UseOf& use_of);
    void add_held_experts(const ExpertCall& call);
    void add_wave(const ExpertCall& call, const Staging::Wave& wave);
    void add_visited(const ExpertCall& call, const char* label);
    void send_ahead(int first_layer);

    GpuContext around_;
    ExpertCache& cache_;
    int experts_used_;
    size_t staging_offset_;
    std::optional<Staging> staging_;
    BatchSize batch_;
    bool batch_streams_ = false;

    TokensByExpert visits_;
    std::vector<std::tuple<double, int, int>> upload_ranks_;  ///< for each expert; the lowest goes first
    std::vector<const std::byte*> on_gpu_;
    std::vector<int> to_send_;
    std::vector<float> missing_visits_;
    std::vector<VisitedExpert> visited_;
};

}  // namespace moe
