// The one way from a model, a machine and a user's options to a plan.
#pragma once

#include "libmoe/experts/route_file.h"
#include "libmoe/runtime/drafters.h"
#include "libmoe/runtime/measurements.h"
#include "placement/planner.h"

namespace moe {

struct PlanInputs {
    ModelSizer model;
    Machine machine;
    PlanOptions options;
    const Description* description = nullptr;  ///< none if only the model's shape is known
    /// Gives a plan the hit rates and first experts of all the recorded routes, where `model` has only a sample.
    std::function<void(Plan&)> replay_routes = [](Plan&) {};
    std::shared_ptr<const GgufFile> draft_file = {};       ///< if the drafter has one of its own
    std::shared_ptr<const Description> with_drafter = {};  ///< which `description` then points to

    /// Lets the plan have drafts. `file` is the model's, and `named` the drafter's, if the user has named one.
    void use_drafts(const GgufFile& file, DraftWishes wishes, std::shared_ptr<const GgufFile> named, const Warn& warn);
    /// `name` is that of the routes' file.
    void use_routes(RecordedRoutes routes, const std::string& name);

    /// Learns the free memory of the GPUs that the plan will use. A caller that plans by itself calls this first.
    void examine_gpus();
    /// Checks and times the kernels on the GPUs of a plan.
    void learn_decode_times(const Plan& plan, Measurements& measurements);
    /// For this machine. If experts are to be uploaded, it learns the rates first.
    Plan solve(Measurements& measurements);
};

/// The file may advise a context. The description must outlive the inputs.
PlanInputs inputs_for(const GgufFile& file, const Description& model, Machine machine, PlanOptions options);

/// The options of a placement file fill in what `given` leaves open, and its rules come after those of `given`.
PlanOptions with_placement_file(PlanOptions given, const PlanOptions& stored);

}  // namespace moe
