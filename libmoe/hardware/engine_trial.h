// A few layers of small F32 experts, run both by an engine that has a GPU and by one that has none.
//
// The cache holds a quarter of them, and the busy experts keep changing, so it never stops evicting. The costs are made
// up so that a prompt sends some experts ahead, streams more through every buffer several times, and leaves the rest to
// the CPU.
#pragma once

#include "libmoe/experts/engine.h"
#include "libmoe/hardware/samples.h"

namespace moe::selftest {

class EngineTrial {
public:
    static constexpr int layers = 3;
    static constexpr int experts = 16;
    static constexpr int prompt_tokens = 24;
    static constexpr Workload workload = {
        .tokens = prompt_tokens, .experts = experts, .experts_used = 3, .expert_hidden = 32, .expert_width = 272};

    static ExpertPool usual_pool();

    /// The GPU is open for `workload`. Without pools in the options, it gets the usual one.
    EngineTrial(Accelerator& gpu, cpu::Processor& processor, EngineOptions options, uint32_t seed = 1);

    ExpertEngine& engine() { return *engine_; }
    const std::optional<std::string>& pinning_refusal() const { return pinning_refusal_; }

    /// From now on, single tokens go by a graph.
    void record();
    /// Runs one batch, and returns the worst error of any of its tokens.
    double run(int tokens);
    /// The same over prompts and single tokens in turn.
    double run_conversation(int turns);

private:
    /// What a batch reads and writes, for all layers.
    struct Operands {
        float inputs[layers][prompt_tokens * workload.expert_hidden];
        Route routes[layers][prompt_tokens * workload.experts_used];
        float sums[layers][prompt_tokens * workload.expert_hidden];
        float spare[prompt_tokens * workload.expert_hidden];
    };

    void draw_batch(int tokens);
    void queue_on_gpu(int tokens);
    static void queue_layers(ExpertEngine& engine, Backend& backend, Operands& operands, int tokens);

    Accelerator& gpu_;
    std::unique_ptr<Backend> cpu_;
    Samples samples_;
    Buffer pinned_;
    Operands* on_host_;
    Operands* on_gpu_;
    std::optional<ExpertEngine> engine_;
    std::optional<ExpertEngine> reference_;
    std::optional<std::string> pinning_refusal_;
    std::optional<RecordedStep> step_;
    int batches_ = 0;
};

}  // namespace moe::selftest
