// The user's rules, resolved for one model and machine.
#pragma once

#include "placement/machine.h"
#include "placement/plan.h"
#include "placement/plan_options.h"

namespace moe {

/// What the rules fix of one layer, or of the output head.
struct Demand {
    // Places besides those of a plan.
    static constexpr int any_gpu = -2;
    static constexpr int anywhere = -3;

    enum class Expert { free, in_ram, with_dense };

    int dense = anywhere;
    std::vector<Expert> experts;
};

/// One for each layer, and a last one for the output head. Throws bad input, naming the rule, for a layer, expert or
/// device that does not exist, and for experts on a GPU that does not run their layer.
std::vector<Demand> demands_of(std::span<const Rule> rules, const ModelSizes& sizes, const Machine& machine);

/// A warning for each rule that can never match, since earlier ones place all that it names or there is no such thing.
std::vector<std::string> idle_rules(std::span<const Rule> rules, const ModelSizes& sizes);

/// Sets `first_cached` of the layers on GPUs. Throws bad input for a layer or expert that does not exist.
void mark_preloads(Plan& plan, std::span<const Rule> preloads);

/// The index in `machine.gpus` of the GPU with CUDA's number `device`.
int place_of_device(int device, const Machine& machine, std::string_view origin);

}  // namespace moe
