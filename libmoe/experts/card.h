// The routed experts of the layers that run on one GPU: who computes which, and when.
//
// For a few tokens the GPU runs the experts that it has, finding them by itself, while the CPU runs the others. For
// many, the host sorts the routes. The busiest experts that the GPU lacks then stream to it, and the CPU takes the
// rest.
#pragma once

#include "libmoe/experts/hand_off.h"
#include "libmoe/experts/staging.h"
#include "libmoe/experts/visits.h"

namespace moe {

/// One call to a layer's experts.
struct ExpertCall {
    int layer = 0;
    ConstRows input;
    RowsOf<const Route> routes;
    Rows output;
};

/// A GPU's part of a decode step, and the calls for which it comes to the host.
struct RecordedStep {
    Accelerator* gpu = nullptr;
    std::unique_ptr<Recording> recording;
    std::vector<ExpertCall> calls;
};

class Card {
public:
    /// What only the host can do, with a call whose arguments are in its memory.
    class Host {
    public:
        virtual void see_routes(const ExpertCall& call) = 0;
        /// Leaves out the experts for which `on_gpu` is not null.
        virtual void run_on_cpu(const ExpertCall& call, std::span<const std::byte* const> on_gpu) = 0;

    protected:
        ~Host() = default;
    };

    Card(const ExpertCache::Surroundings& around, Host& host, cpu::Workers& workers, const Workload& workload,
         const EngineOptions& options);

    bool uploads_experts() const { return uploader_.has_value(); }
    void fill_cache() { cache_.fill(); }

    // As those of the engine.
    void open_batch(const BatchSize& size);
    void submit(const ExpertCall& call);
    ExpertSums wait();
    void close_batch() { cache_.close_batch(); }
    RecordedStep record(const std::function<void()>& queue_work);
    void replay(const RecordedStep& step);

private:
    const StoredLayer& stored(int layer) const { return around_.layers[layer]; }
    bool is_shared(int layer) const { return stored(layer).setup.caller == &around_.gpu && stored(layer).in_ram; }
    int tokens_of(int layer) const;
    bool streams(int layer, int tokens) const;
    bool is_sorted(const ExpertCall& call) const;
    bool visits_host(int layer) const { return stored(layer).in_ram || watches_routes_; }

    ExpertCall on_host(const ExpertCall& call) const;
    void take_routes(const ExpertCall& call);
    void serve(const ExpertCall& call);

    ExpertSums run_sorted(const ExpertCall& call);
    bool split(const ExpertCall& call);
    void add_held_experts(const ExpertCall& call);
    void add_wave(const ExpertCall& call, const Staging::Wave& wave);
    void add_visited(const ExpertCall& call, const char* label);
    void send_ahead(int first_layer);

    ExpertCache::Surroundings around_;
    Host& host_;
    bool watches_routes_;
    int experts_used_;
    ExpertPool pool_;
    Buffer pool_memory_;
    std::optional<Uploader> uploader_;
    ExpertCache cache_;
    std::optional<Staging> staging_;
    HandOff hand_off_;

    BatchSize batch_;
    bool batch_streams_ = false;
    bool cpu_is_expected_ = true;  ///< since the last sorted call had work for it
    ExpertCall call_;
    std::vector<ExpertCall> recorded_calls_;

    // For a sorted call.
    Visits visits_;
    std::vector<const std::byte*> on_gpu_;
    std::vector<int> to_send_;
    std::vector<float> missing_visits_;
    std::vector<VisitedExpert> visited_;
};

}  // namespace moe
