// The operations that have variants, in a model's own shapes and types.
#pragma once

#include "core/shapes.h"
#include "core/variants.h"
#include "libmoe/hardware/samples.h"

namespace moe::selftest {

/// An operation with its operands in place.
struct PreparedStep {
    struct Output {
        std::function<std::vector<float>()> read;
        double tolerance;  ///< between a GPU and the CPU
    };

    std::function<void()> queue;
    std::vector<Output> outputs;
    double bytes = 0;       ///< of the weights and state that it passes over
    double multiplies = 0;  ///< of its products and attention
};

struct StepTrial {
    Operation operation;
    std::string shape;
    int calls;  ///< for each token
    /// With blank samples it has the model's sizes, to be timed. With random ones, large sizes are cut to ragged ones.
    std::function<PreparedStep(Samples&, int tokens)> prepare;
    std::vector<int> checked_tokens = {1, 3};
    int timed_tokens = 1;  ///< 0 if it is not timed
    /// Between two variants on one GPU. Those of a decode step round alike, but the last bit of a float can tip a code.
    double variant_tolerance = 0.01;

    bool is_of_prompt() const { return checked_tokens.front() > max_decode_tokens; }
};

std::vector<StepTrial> list_step_trials(const ModelShapes& shapes);
Workload step_trial_workload(const ModelShapes& shapes);

/// Those of Qwen3.5-122B-A10B in Q4_K_M, with a layer of GLM-5's attention; or, if `small`, a model with the same parts
/// that takes a few MiB.
ModelShapes sample_shapes(bool small);

}  // namespace moe::selftest
