// Every operation of a backend, on random operands.
#pragma once

#include "core/shapes.h"
#include "libmoe/hardware/samples.h"

namespace moe::selftest {

struct KernelTrial {
    std::string name;
    double tolerance;  ///< between a GPU and the CPU, which round their inputs differently
    std::function<std::vector<float>(Samples&)> run;
};

struct TrialSizes {
    int hidden;  ///< a multiple of 256
    int expert_width;
    int head_width;
    int prompt_tokens;
    int context;

    Workload workload() const;
};

/// Those of the types and the kinds of layers that a model has. Its sizes do not count.
std::vector<KernelTrial> list_kernel_trials(const TrialSizes& sizes, const ModelShapes& model);

/// A model that has every type and every kind of layer, for the above.
ModelShapes shapes_of_everything();

}  // namespace moe::selftest
