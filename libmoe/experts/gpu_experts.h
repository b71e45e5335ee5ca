// The routed experts of the layers that run on one GPU: who computes which, and when.
//
// For a few tokens the GPU runs the experts that it has, finding them by itself, while the CPU runs the others. For
// many, the host first sorts the routes, and a `PrefillSplitter` shares the experts out.
//
// GPUs that split their layers form a team. Only the first hands off to the CPU, and it does the host's part for all.
#pragma once

#include "libmoe/experts/hand_off.h"
#include "libmoe/experts/prefill_splitter.h"

namespace moe {

/// A GPU's part of a decode step, and the calls for which it comes to the host.
struct RecordedStep {
    Accelerator* gpu = nullptr;
    std::unique_ptr<Recording> recording;
    std::vector<ExpertCall> calls;
};

class GpuExperts {
public:
    /// What only the host can do, with a call whose arguments are in its memory.
    class Host {
    public:
        virtual void see_routes(const ExpertCall& call) = 0;
        /// Leaves out the experts for which `on_gpu` is not null.
        virtual void run_on_cpu(const ExpertCall& call, std::span<const std::byte* const> on_gpu) = 0;
        /// Of a layer that is still to come.
        virtual void expect(int layer, RowsOf<const Route> guesses, std::span<const std::byte* const> on_gpu) = 0;

    protected:
        ~Host() = default;
    };

    /// `lead` is the first of its team, or null if that is this one.
    GpuExperts(const GpuContext& around, Host& host, cpu::Workers& workers, const Workload& workload,
               const EngineOptions& options, GpuExperts* lead);

    bool uploads_experts() const { return uploader_.has_value(); }
    bool holds(int layer, int expert) const { return cache_.host_table(layer)[expert] != nullptr; }
    void fill_cache() { cache_.fill(); }

    // As those of the engine.
    void open_batch(const BatchSize& size, bool wants_guesses);
    Mailbox mailbox(int layer, const BatchPart& part, int tokens) const;
    ResidentExperts hand_off(const ExpertCall& call, const Mailbox& filled);
    bool is_ready() const;
    ExpertSums join(const BatchPart& part);
    void await_cpu();
    void close_batch() { cache_.close_batch(); }
    RecordedStep record(const std::function<void()>& queue_work);
    void replay(const RecordedStep& step);

private:
    const StoredLayer& stored(int layer) const { return around_.layers[layer]; }
    bool visits_host(int layer) const { return stored(layer).in_ram || watches_routes_; }

    bool leads() const { return &lead_ == this; }

    ExpertCall on_host(const ExpertCall& call) const;
    void receive(int layer);
    void take_routes(const ExpertCall& call);
    void serve(const ExpertCall& call);
    void take_guesses(const ExpertCall& call);
    std::span<const std::byte* const> cached_by_team(int layer);
    bool share_out(const ExpertCall& call);
    /// Not null for each expert that `table_of` any of the team has.
    template <class TableOf>
    std::span<const std::byte* const> held_by_team(const TableOf& table_of);

    GpuContext around_;
    Host& host_;
    GpuExperts& lead_;
    std::vector<GpuExperts*> team_ = {this};  ///< whole only in the lead
    std::vector<const std::byte*> team_table_;
    bool watches_routes_;
    bool looks_ahead_;
    cpu::ReadingList& reading_list_;  ///< of the node that the calling thread is on
    ExpertPool pool_;
    Buffer pool_memory_;
    std::optional<Uploader> uploader_;
    ExpertCache cache_;
    PrefillSplitter scheduler_;
    HandOff hand_off_;

    ExpertCall call_;
    ExpertCall group_calls_[2];   ///< the latest of each group
    bool is_shared_out_ = false;  ///< whether that call goes by the splitters
    bool uses_cpu_ = false;
    bool cpu_is_expected_ = true;  ///< to have a share of the next prompt's call, whose input then goes with its routes
    std::vector<ExpertCall> recorded_calls_;
};

}  // namespace moe
