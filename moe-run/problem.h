// All that the planner needs, gathered from the model file, the machine and the user.
#pragma once

#include "libmoe/model/description.h"
#include "moe-run/model_source.h"
#include "placement/planner.h"

namespace moe::program {

struct PlanInputs {
    ModelSizer model;
    Machine machine;
    PlanOptions plan_options;
    std::string loose_command;
    const Description* description;
    /// Gives a plan the hit rates and first experts of all the routes of `--routes`, where `model` has only a few.
    std::function<void(Plan&)> replay_routes = [](Plan&) {};

    /// Learns the free memory of the GPUs that the plan will use. A caller that plans by itself calls this first.
    void examine_gpus();
    /// Checks and times the kernels on the GPUs of a plan.
    void learn_decode_times(const Plan& plan);
    /// For this machine. If experts are to be uploaded, it learns the rates first.
    Plan solve();
};

Machine this_machine_with_gpus();

/// For this machine, or as much of another as `described` gives. The description must outlive the inputs.
PlanInputs gather_inputs(const GgufFile& file, const Description& model, const PlacementOptions& options,
                         const MachineOptions& described = {});

}  // namespace moe::program
