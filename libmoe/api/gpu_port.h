// The way for another program's batches into an `ExpertEngine` on a GPU. It copies them into buffers of its own, and
// finds the forward passes that the cache and the staging go by.
#pragma once

#include "gpu/interop.h"
#include "libmoe/api/held_layer.h"
#include "libmoe/experts/engine.h"
#include "placement/plan.h"

namespace moe::api {

/// Checks a batch's ids, and pairs them with their weights. Both are in host memory. A visit that is skipped goes to
/// expert number `experts`, with no weight. Returns the number of the others.
int list_routes(const moe_batch& batch, int experts, Route* routes);

class GpuPort {
public:
    /// The processor and the layers must outlive it.
    GpuPort(cpu::Processor& processor, std::span<const HeldLayer> layers, Plan plan, int device);

    static size_t device_bytes(const Workload& workload);

    /// As `ExpertEngine::finish_loading`.
    std::optional<std::string> start() { return engine_.finish_loading(); }

    /// Whether a batch in host memory is worth the trip.
    bool helps(const moe_batch& batch) const;

    bool holds(int layer, int expert) { return engine_.is_on_gpu(layer, expert); }

    void submit(const moe_batch& batch);
    /// Returns the number of visits that were not skipped.
    int wait(const moe_batch& batch);

    /// Adds the counts and the CPU's time.
    void add_to(moe_statistics& statistics) const;
    const Plan::Memory& memory() const { return plan_.gpus.front(); }

private:
    std::vector<ExpertLayer> engine_layers() const;
    Rows input_of(const moe_batch& batch) const;
    void run(int layer, Rows values, RowsOf<const Route> routes);

    std::span<const HeldLayer> layers_;
    Plan plan_;
    Workload workload_;
    std::unique_ptr<Accelerator> gpu_;
    std::unique_ptr<gpu::Bridge> bridge_;

    Arena device_memory_;
    float* values_;  ///< the input, and then the result
    float* spare_;
    Route* routes_;
    Buffer host_values_, host_ids_, host_weights_, host_routes_;
    ExpertEngine engine_;

    int pass_tokens_ = 0;           ///< 0 between passes, and -1 after a failure
    std::vector<int> idle_tokens_;  ///< of the batch in hand: those that skip all their visits
    int next_layer_ = 0;
};

}  // namespace moe::api
