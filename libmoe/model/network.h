#pragma once

#include <map>

#include "core/stopwatch.h"
#include "libmoe/model/footprint.h"
#include "libmoe/model/route_recorder.h"

namespace moe {

/// The layers of a model on their devices, and the path of one batch through them. `Decoder` checks what comes in.
class Network {
public:
    /// A stretch of a sequence's state.
    struct Region {
        Backend* backend;
        std::span<std::byte> bytes;
    };

    // network_setup.cpp

    /// Only allocates. The description must last until the weights are loaded.
    Network(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
            RunOptions options);
    void load();
    /// Pins the experts, fills their caches, and records and tries the graphs.
    void start();

    // network.cpp

    /// Runs the longest start of `batch` that is one batch to the backends, and returns its length.
    /// Advances `logits` past the rows that it writes.
    size_t run(std::span<const BatchToken> batch, float*& logits);

    /// Of all mixers, or of those that cannot be cut back to any length.
    enum class Part { all, checkpoint };
    std::vector<Region> state(int sequence, int length, Part part = Part::all) const;
    /// The least of the mixers'.
    int reach() const;
    void clear(int sequence) const;
    void synchronize() const;

    const PhaseTimes& times() const { return times_; }
    const ExpertEngine& engine() const { return *engine_; }
    bool uses_graphs() const { return graph_tokens_ > 0; }

private:
    struct Device {
        Device(Backend& backend, size_t size_bytes, const Description& model, const Limits& limits)
            : memory(backend, size_bytes), workspace(model, limits, memory) {}

        DeviceMemory memory;
        Workspace workspace;
    };

    /// Neighbouring layers on one device. The last stage has the output head too.
    struct Stage {
        Device* device;
        size_t first_layer;
        size_t end_layer;
        std::vector<RecordedStep> graphs = {};  ///< for one token, two, and so on

        Backend& backend() const { return *device->memory.backend(); }
    };

    /// One batch on its way.
    struct Pass {
        std::span<const BatchToken> batch;
        int wanted;     ///< rows of logits
        int rows;       ///< still in the residual
        float* logits;  ///< the caller's
    };

    Device& device(int place) { return devices_.at(place); }
    Device& host() { return device(on_cpu); }
    void allocate(const Description& model, const Plan& plan, std::span<Backend* const> gpus);
    void add_experts(const Description& model, const Plan& plan, std::span<Backend* const> gpus);
    void add_to_stages(Device& place, size_t layers);
    void record_graphs();
    void try_graphs();
    void drop_graphs(std::string_view reason);

    std::span<const BatchToken> list_runs(std::span<const BatchToken> batch);
    void run_pass(Pass pass, bool by_graphs);
    void embed(std::span<const BatchToken> batch);
    void queue_stage(const Stage& stage, Pass& pass);
    static Activations keep_wanted(Activations activations, std::span<const BatchToken> batch);
    void queue_logits(const Stage& stage, Activations& activations, float* logits);
    bool logits_are_mapped(int rows) const;
    void count_time(Backend& backend);

    cpu::Processor& processor_;
    Limits limits_;
    RunOptions options_;
    bool ram_is_tight_;
    float embedding_scale_;
    std::unique_ptr<Backend> cpu_;
    std::optional<Loader> loader_;
    std::map<int, Device> devices_;  ///< by place; only those in use
    Buffer pinned_;
    Rows pinned_logits_;
    Matrix embedding_;
    std::vector<Layer> layers_;
    std::optional<OutputHead> head_;
    std::optional<RouteRecorder> recorder_;
    std::optional<ExpertEngine> engine_;
    std::vector<Stage> stages_;
    int graph_tokens_ = 0;  ///< the most that there are graphs for

    std::vector<Run> runs_;
    bool is_trial_ = false;
    bool may_be_running_ = false;  ///< after a failure
    PhaseTimes times_;
    Stopwatch lap_;
};

}  // namespace moe
