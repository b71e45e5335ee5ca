// The expert engine: it holds every layer's routed experts, and runs them for whichever backend runs the rest.
#pragma once

#include <map>

#include "core/progress.h"
#include "libmoe/experts/gpu_experts.h"
#include "libmoe/experts/lookahead.h"
#include "libmoe/experts/pinning.h"

namespace moe {

class ExpertEngine final : private GpuExperts::Host {
public:
    /// Allocates everything. The processor and the callers must outlive the engine.
    ExpertEngine(cpu::Processor& processor, const Workload& workload, std::span<const ExpertLayer> layers,
                 EngineOptions options = {});
    ExpertEngine(const ExpertEngine&) = delete;
    ExpertEngine& operator=(const ExpertEngine&) = delete;
    ~ExpertEngine();

    /// The RAM that the engine takes besides the weights, and what it takes more for each GPU.
    static size_t scratch_bytes(const Workload& workload, int nodes);
    static size_t bytes_for_a_gpu(const Workload& workload, size_t layers, size_t largest_expert_bytes);

    /// Where to write a slice's packed weights: in the caller's memory for a resident expert, and else in RAM.
    std::byte* slice(int layer, int expert, int slice) const;

    /// Once one layer's weights are written, it may be pinned while the disk reads the next.
    void finish_layer(int layer);
    /// Once all are written: pins those that may be uploaded, and fills the caches. If some cannot be pinned,
    /// it goes on without, and returns a warning. The progress is that of pinning.
    std::optional<std::string> finish_loading(const Progress& progress = {});

    /// With a GPU, these two enclose each batch, whose layers come in order. The last batch's work is done before the
    /// first; the second is best called while the GPU still has some. They serve every GPU, unless each has a batch
    /// of its own and is named.
    void open_batch(const BatchSize& size, const Backend* only = nullptr);
    void close_batch(const Backend* only = nullptr);

    /// Queues the weighted sum of each token's experts. The caller may queue more work, which then overlaps it, but
    /// leaves the three arguments alone until `wait`. They have no gaps between rows.
    void submit(int layer, ConstRows input, RowsOf<const Route> routes, Rows spare_output);

    /// The same for a caller that fuses its work. It fills the mailbox as it routes, and then runs the experts that
    /// `hand_off` returns into the call's output. Their table is null if there are none.
    Mailbox mailbox(int layer, const BatchPart& part, int tokens);
    ResidentExperts hand_off(const ExpertCall& call, const Mailbox& filled);

    /// Joins in the CPU's share of the work. The sums are in the spare output or pinned memory, and are ready for any
    /// operation that the caller queues before its next `submit`.
    ExpertSums wait();

    /// The same in parts, for a caller with several GPUs. `join` does not block if `is_ready`. The GPU's part of the
    /// sums can be read after it, and the CPU's after `await_cpu`.
    bool is_ready(int layer);
    ExpertSums join(int layer, const BatchPart& part);
    void await_cpu(int layer, int shard);

    /// Records a GPU's work for up to `max_decode_tokens`, with its calls of `submit` and `wait`.
    RecordedStep record(Accelerator& gpu, const std::function<void()>& queue_work);
    /// Launches it, and returns once the CPU has done its part. Where GPUs split the layers, only the first has calls,
    /// and the caller joins its launch.
    void replay(const RecordedStep& step);

    /// Whether a GPU has an expert at present, for good or in its cache.
    bool is_on_gpu(int layer, int expert);

    Timeline& timeline() { return timeline_; }
    const ExpertCounts& counts() const { return counts_; }
    /// All the time that the CPU has spent on experts.
    double cpu_seconds() const { return cpu_seconds_; }
    /// Counts as local the pages of experts in RAM that are on the node whose threads read them.
    cpu::PageCount sample_pages() const;

private:
    void see_routes(const ExpertCall& call) override;
    void run_on_cpu(const ExpertCall& call, std::span<const std::byte* const> on_gpu) override;
    void expect(int layer, RowsOf<const Route> guesses, std::span<const std::byte* const> on_gpu) override;
    Pinner& pinner();
    GpuExperts* gpu_of(Backend* backend);
    GpuExperts* gpu_of(int layer, int shard) { return gpu_of(layers_[layer].setup.backend_of(shard)); }

    cpu::Processor& processor_;
    EngineOptions options_;
    cpu::ExpertRunner runner_;
    Lookahead lookahead_;
    std::vector<StoredLayer> layers_;
    Timeline timeline_;
    ExpertCounts counts_;
    std::map<Backend*, GpuExperts> gpus_;
    std::optional<Pinner> pinner_;
    ExpertCall call_;
    bool is_trial_ = false;
    double cpu_seconds_ = 0;
};

}  // namespace moe
