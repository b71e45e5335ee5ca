// The check and choice of a GPU's kernels for a model, which are kept in `kernels.json` in the download cache.
#pragma once

#include "libmoe/model/description.h"
#include "placement/machine.h"
#include "placement/plan.h"

namespace moe::program {

struct CheckedGpu {
    VariantChoice choice;
    std::optional<DecodeTimes> times;
};

/// Checks and times the kernels, unless that was done for this GPU, driver, build and shape of model.
/// Throws if the GPU cannot run the model rightly.
CheckedGpu check_gpu_once(const Machine::Gpu& gpu, const Description& model, const Plan& plan);

/// So that the next load tries every variant again.
void forget_checked_gpus();

}  // namespace moe::program
