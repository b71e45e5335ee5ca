#pragma once

#include <deque>
#include <map>

#include "core/stopwatch.h"
#include "libmoe/model/embedder.h"
#include "libmoe/model/route_recorder.h"
#include "libmoe/model/stage.h"

namespace moe {

/// The layers of a model on their devices, and the path of batches through them. `Decoder` checks what comes in.
class Network {
public:
    /// A stretch of a sequence's state.
    struct Region {
        Backend* backend;
        std::span<std::byte> bytes;
        size_t dropped_bytes = 0;  ///< as `StatePart` has them
    };

    // network_setup.cpp

    /// Only allocates. The description must last until the weights are loaded. A drafter gets the model's network,
    /// which has not been started, and borrows what it can of that.
    Network(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
            RunOptions options, const Network* drafted = nullptr);
    void load();
    /// Pins the experts, fills their caches, and records and tries the graphs.
    void start();

    // network.cpp

    /// Cuts the tokens into batches. Where several GPUs have layers, each works on a batch of its own.
    /// An MTP head gives `hidden_states` for the tokens that want logits, and a model that has one for all.
    void run(std::span<const BatchToken> tokens, float* logits, float* hidden_states = nullptr);
    /// Lets the first so many of a sequence's tentative tokens count. They must be of the last batch.
    void commit(int sequence, int count);

    /// With no length, it is the state that cannot be cut back.
    std::vector<Region> state(int sequence, std::optional<int> length) const;
    void clear(int sequence) const;
    void synchronize() const;

    /// Whether some state cannot go without a token that it has taken in.
    bool has_recurrence() const { return has_recurrence_; }
    const PhaseTimes& times() const { return times_; }
    const ExpertEngine& engine() const { return *engine_; }
    bool uses_graphs() const { return graph_tokens_ > 0; }

private:
    Device& host() { return devices_.at(on_cpu); }
    void allocate(const Plan& plan, std::span<Backend* const> gpus);
    void add_experts(const Description& model, const Plan& plan, std::span<Backend* const> gpus);
    Stage& stage_on(const Plan& plan, int place, int layer);
    void record_graphs();
    void try_graphs();
    void drop_graphs(std::string_view reason);

    /// What is left of a call of `run`.
    struct Call {
        std::span<const BatchToken> tokens;
        float* logits;
        float* hidden_states = nullptr;
    };

    /// Takes from the front of the call what makes one batch.
    void open_pass(Pass& pass, Call& call, int max_tokens);
    BatchSize size_of(const Pass& pass) const;
    enum class Way { events, graphs, graphs_in_groups };
    Way way_of(const Pass& pass) const;
    void run_alone(Pass& pass, Way way);
    void follow_hit_rate(const ExpertCounts& before);
    void run_overlapped(Call& call, int batch_tokens);
    bool move_on(Pass& pass, int batches_at_once);
    void count_time(Backend& backend);

    cpu::Processor& processor_;
    Limits limits_;
    Overlap overlap_;
    Alternation alternation_;
    double recent_hit_rate_ = 0;
    int vocabulary_;
    HiddenStates hidden_states_;
    int hidden_state_width_;
    bool has_recurrence_;
    RunOptions options_;
    bool ram_is_tight_;
    std::unique_ptr<Backend> cpu_;
    std::optional<Loader> loader_;
    std::vector<Description> shards_;
    std::map<int, Device> devices_;  ///< by place; only those in use
    std::vector<Buffer> pinned_;
    std::vector<Pass> passes_;  ///< one for each batch that can be under way
    std::optional<Embedder> embedder_;
    std::optional<RouteRecorder> recorder_;
    std::optional<ExpertEngine> engine_;
    std::deque<Stage> stages_;
    int graph_tokens_ = 0;  ///< the most that there are graphs for

    bool is_trial_ = false;
    bool may_be_running_ = false;  ///< after a failure
    PhaseTimes times_;
    Stopwatch lap_;
};

}  // namespace moe
