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

class DraftNetwork;
class Network;

struct BatchToken {
    int sequence = 0;
    int position = 0;
    int32_t token = 0;
    bool wants_logits = false;
    bool is_tentative = false;            ///< It becomes a part of its sequence only by `Decoder::commit`.
    const float* hidden_state = nullptr;  ///< for an MTP head: that of the token before, or null for zeros
};

/// Guesses at the tokens that will follow a sequence's next one.
struct Draft {
    int sequence = 0;
    std::span<const int32_t> read = {};  ///< all that the sequence has
    int32_t pending = 0;                 ///< its next token
    std::vector<int32_t> tokens = {};
    std::vector<float> confidences = {};  ///< of each, from 0 to 1, if those before it are right
};

/// A copy of all that a decoder knows of one sequence.
struct SavedSequence {
    int length = 0;
    std::vector<std::byte> state;
    CacheTypes cache_types = {};
    /// Whether the state ends with that of the drafter, if there is one. It then suits only a decoder with the same.
    bool has_drafter = false;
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

    // Speculative decoding. A batch of up to `max_decode_tokens` may end each sequence's tokens with up to
    // `limits().draft_tokens` tentative ones, which get their logits as any others do.

    /// Makes the first `count` of a sequence's tentative tokens a part of it. The next batch drops all that are left.
    void commit(int sequence, int count);
    const Drafting& drafting() const { return drafting_; }
    bool is_reproducible() const { return is_reproducible_; }
    bool has_drafter() const { return drafter_ != nullptr; }
    /// Has the drafter add a token to each draft. They are equally long, and have no more than `max_decode_tokens` in
    /// all. The next batch must bring their pending tokens. A failure makes their sequences invalid.
    void extend(std::span<Draft* const> drafts);
    /// The drafter's, for the last token of the last draft.
    std::span<const float> draft_logits() const;

    int length(int sequence) const;
    void clear(int sequence);
    size_t state_bytes(int sequence, bool with_drafter = false) const;
    SavedSequence save(int sequence, bool with_drafter = false) const;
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
    void check_tentative(std::span<const BatchToken> batch) const;
    void run(std::span<const BatchToken> batch, float* logits);
    void check_sequence(int sequence) const;
    void check_valid(int sequence) const;

    void catch_up(int sequence) const;
    void start_at(int sequence, int length);

    std::unique_ptr<Network> network_;
    std::unique_ptr<DraftNetwork> drafter_;  ///< or null
    Drafting drafting_;
    bool is_reproducible_;
    std::function<void()> after_work_;
    int vocabulary_;
    Limits limits_;
    int call_tokens_;
    std::vector<int> lengths_;
    std::vector<bool> invalid_;
    std::vector<int> next_lengths_;       ///< once the batch in hand has run
    std::vector<BatchToken> last_batch_;  ///< if it had tentative tokens. They lose that mark once they are dealt with.
};

}  // namespace moe
