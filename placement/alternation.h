// Predicts whether several sequences decode faster as one batch, or as two groups that take turns.
#pragma once

#include "placement/machine.h"
#include "placement/plan.h"

namespace moe {

/// Seconds for the layers that are on GPUs, at a short context.
struct StepTimes {
    double one_batch = 0;
    double in_groups = 0;
    // How long each side is busy in groups. The step cannot be shorter than either.
    double cpu_in_groups = 0;
    double gpu_in_groups = 0;
};

/// `hit_rate` is that of the expert caches.
StepTimes predict_step(const Plan& plan, const Machine& machine, int sequences, double hit_rate);

Alternation alternation_of(const Plan& plan, const Machine& machine);

}  // namespace moe
