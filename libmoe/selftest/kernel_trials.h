// Every operation of a backend, on random operands.
#pragma once

#include "libmoe/selftest/samples.h"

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

std::vector<KernelTrial> list_kernel_trials(const TrialSizes& sizes);

}  // namespace moe::selftest
