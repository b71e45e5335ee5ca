// Neighbouring layers that run on one device, or in shards on several GPUs. The last stage has the output head too.
//
// A batch passes through it in steps, each of which ends where the host would have to wait for a GPU. One thread can
// thus keep several stages busy.
#pragma once

#include "libmoe/model/decoder.h"
#include "libmoe/model/footprint.h"

namespace moe {

struct Device {
    Device(Backend& backend, size_t size_bytes, const Description& part, const Limits& limits)
        : model(part), memory(backend, size_bytes), workspace(part, limits, memory) {}

    const Description& model;  ///< or its shard; it lasts until the weights are loaded
    DeviceMemory memory;
    Workspace workspace;
};

/// One batch on its way through the stages.
struct Pass {
    HostBatch host;  ///< where it lies between them
    std::vector<Run> runs = {};
    std::span<const BatchToken> batch = {};
    int wanted = 0;                  ///< rows of logits
    int rows = 0;                    ///< still in the residual
    float* logits = nullptr;         ///< the caller's
    size_t stage = 0;                ///< that it is in, or waits for
    float* hidden_states = nullptr;  ///< likewise the caller's, or null
};

/// The tokens whose last hidden state a network gives, for an MTP head to read.
enum class HiddenStates { of_none, of_wanted, of_all };

class Stage {
public:
    Stage(std::span<Device* const> devices, int first_layer, ExpertEngine& engine, const RunOptions& options,
          HiddenStates hidden_states);

    Backend& backend() const { return *shards_[0].device->memory.backend(); }
    void add_layer(const Limits& limits);
    /// As `OutputHead`.
    void add_head(const Matrix* lent);
    const Matrix& output_matrix() const { return shards_[0].head->weights; }

    /// Queues a batch's first work.
    void begin(Pass& pass);
    /// Whether `advance` would not block.
    bool is_ready() const;
    /// Does the host's part of one layer, and queues the next. Only while `has_layers_left`.
    void advance();
    bool has_layers_left() const { return pass_->rows > 0 && layer_ < layer_count(); }
    /// Waits for the devices. The pass then has its residual on the host, or its logits.
    void finish();
    /// Null between `finish` and `begin`.
    const Pass* pass() const { return pass_; }
    void abandon() { pass_ = nullptr; }

    /// Lets the first so many tentative tokens of a run of the last batch count. That was this pass.
    void commit(const Pass& pass, const Run& run, int count);

    /// Adds the graphs for one more token. Those of a pass serve whatever lies in its memory.
    void record(Pass& pass);
    /// Adds a graph in which two groups of the tokens take turns. Only for a stage on one GPU.
    void record_in_groups(Pass& pass);
    /// In place of `begin` and all calls of `advance`.
    void replay(Pass& pass, bool in_groups);

    int layer_count() const { return static_cast<int>(shards_[0].layers.size()); }
    /// In the order of the whole layer, however it is cut. With no length, it is what a checkpoint has.
    std::vector<std::pair<Backend*, StatePart>> state(int layer, int sequence, std::optional<int> length) const;

private:
    struct Shard {
        Device* device;
        std::vector<Layer> layers = {};
        std::optional<OutputHead> head = {};
        int first_token = 0;  ///< of the vocabulary
        Activations activations = {};
        std::vector<RecordedStep> graphs = {};  ///< for one token, two, and so on

        Backend& backend() const { return *device->memory.backend(); }
    };

    void enter();
    void start_layer();
    void publish();
    void collect();
    void keep_wanted();
    void drop_unwanted();
    void leave();
    void queue_hidden_states();
    void take_hidden_states(const float* source);
    void queue_logits(Shard& shard);
    bool maps_logits() const;
    Rows mapped_logits(const Shard& shard) const;

    std::vector<Shard> shards_;
    int first_layer_;
    int model_layers_;
    int vocabulary_;
    ExpertEngine& engine_;
    bool routes_every_token_;
    bool gives_hidden_states_;
    HiddenStates hidden_states_;
    bool feeds_streams_;
    int hidden_state_width_;
    std::unique_ptr<AllReduce> all_reduce_;  ///< null with one shard
    std::unique_ptr<Event> done_;            ///< null on the host
    std::vector<Recording*> graphs_in_hand_;
    std::vector<RecordedStep> graphs_in_groups_;  ///< as `Shard::graphs`, with gaps

    Pass* pass_ = nullptr;
    std::span<Shard> active_;  ///< all, except that a recording takes one at a time
    bool is_recording_ = false;
    int layer_ = 0;  ///< of its own
};

}  // namespace moe
