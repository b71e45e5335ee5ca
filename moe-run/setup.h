// Translates the flags into the library's terms, and tells the user what the library does.
#pragma once

#include "libmoe/runtime/loaded_model.h"
#include "libmoe/runtime/stored_measurements.h"
#include "moe-run/files/run_logs.h"

namespace moe::program {

/// From the environment, with a progress bar.
hub::Options hub_options();

/// They are kept in the folder of the downloads.
StoredMeasurements& measurements();

Machine this_machine_with_gpus();

/// For this machine, or as much of another as `described` gives. Without `real`, it is as it was at the first call.
PlanInputs gather_inputs(const GgufFile& file, const Description& model, const PlacementOptions& placement,
                         const MachineOptions& described = {}, const std::optional<Machine>& real = {});

/// Reads the files that the flags name. Unless it `chats`, it does not care for the template.
AssistantOptions assistant_options(const AnswerOptions& answers, const Metadata& metadata, bool chats);

/// Tells the user the plan. If the user's flags or rules cost speed, it says how much, and shows a faster command.
void announce(const Plan& plan, PlanInputs inputs, const PlacementOptions& placement);

/// The logs, if any, must outlive the model.
std::unique_ptr<LoadedModel> load(const PlanInputs& inputs, const Plan& plan, RunLogs* logs = nullptr);
/// It adds the progress bar and the warnings to the options.
std::unique_ptr<LoadedModel> load(const PlanInputs& inputs, const Plan& plan, RunOptions options);

}  // namespace moe::program
