#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/progress.h"
#include "core/timeline.h"
#include "cpu/memory.h"
#include "cpu/processor.h"
#include "libmoe/experts/setup.h"
#include "libmoe/model/description.h"
#include "placement/cost_model.h"

namespace moe {

class Network;

struct BatchToken {
    int sequence = 0;
    int position = 0;
    int32_t token = 0;
    bool wants_logits = false;
};

/// A copy of all that a decoder knows of one sequence.
struct SavedSequence {
    int length = 0;
    std::vector<std::byte> state;
    CacheTypes cache_types = {};
};

/// What it takes to return to an earlier length of a sequence: the state that cannot be cut back as a KV cache can.
struct Checkpoint {
    int length = 0;
    std::vector<std::byte> state = {};
};

struct RunOptions {
    Progress progress = {};
    /// Told when something falls back to a slower way.
    std::function<void(std::string_view)> warn = {};
    /// Whether a decode step is one graph on each GPU, if a trial at load goes well. Otherwise it goes by events.
    bool graphs = true;
    /// Whether GPUs that split their layers may read each other's memory, if a trial at load goes well.
    bool peer_access = true;
    /// For embeddings: a row of logits begins with the token's last hidden state, normalised, and the rest is not set.
    bool gives_hidden_states = false;
    Timeline::Sink trace = {};
    /// Gets whole rows of a route file, after each batch.
    std::function<void(std::string_view)> record_routes = {};
    /// Called once the model is loaded, and after each call of `decode`.
    std::function<void()> after_work = [] {};
    /// Its pools come from the plan.
    EngineOptions engine = {};
};

/// A model in memory, placed as a plan says, with the state of its sequences. One thread uses it at a time.
class Decoder {
public:
    /// Allocates everything, then reads the weights. `gpus` has a backend for each of `plan.gpus` in use, opened for
    /// `workload_of` the model. They and the processor must outlive the decoder; the file need not.
    Decoder(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
            const RunOptions& options = {});
    ~Decoder();

    int vocabulary() const { return vocabulary_; }
    const Limits& limits() const { return limits_; }

    /// The most tokens that are worth giving to one call of `decode`: a batch, or enough for several GPUs to overlap.
    int call_tokens() const { return call_tokens_; }

    /// Each token's position must be the length that its sequence has reached. A batch may have any size.
    /// `logits` gets a row of `vocabulary()` values for each token that wants one. Bad input changes nothing.
    /// After any other error the batch's sequences are invalid, and refused until they are cleared or restored.
    void decode(std::span<const BatchToken> batch, std::span<float> logits);

    int length(int sequence) const;
    void clear(int sequence);
    size_t state_bytes(int sequence) const;
    SavedSequence save(int sequence) const;
    /// Takes what any sequence of any decoder of the same model has saved.
    void restore(int sequence, const SavedSequence& saved);

    /// How many tokens a sequence can be cut back by with a checkpoint that has no state.
    int reach() const;
    size_t checkpoint_bytes() const;
    Checkpoint checkpoint(int sequence) const;
    /// Makes `sequence` the start of `source`, which may be itself, and must have read what the checkpoint had.
    void resume(int sequence, int source, const Checkpoint& checkpoint);

    /// All the time spent decoding so far, as the host sees it: GPU work that the CPU's experts hide does not count.
    const PhaseTimes& times() const;
    const ExpertCounts& expert_counts() const;
    bool uses_graphs() const;
    cpu::PageCount sample_expert_pages() const;

private:
    void check(std::span<const BatchToken> batch, size_t logit_count);
    void check_sequence(int sequence) const;
    void check_valid(int sequence) const;

    std::unique_ptr<Network> network_;
    std::function<void()> after_work_;
    int vocabulary_;
    Limits limits_;
    int call_tokens_;
    std::vector<int> lengths_;
    std::vector<bool> invalid_;
    std::vector<int> next_lengths_;  ///< once the batch in hand has run
};

}  // namespace moe
