// Translates the C API's descriptions of machines and of wishes.
#pragma once

#include "libmoe/runtime/plan_inputs.h"
#include "moe/placement.h"

/// It does not change once it is made.
struct moe_plan {  // NOLINT(readability-identifier-naming): the C API's name
    moe::Machine machine;
    moe::Plan plan;
    std::string text;
};

namespace moe::api {

/// With no path, there are none.
PlanOptions options_in_file(const char* path);

/// This machine, but for what `described` and `wishes` replace.
Machine machine_for(const moe_machine& described, const moe_wishes& wishes);
PlanOptions options_for(const moe_wishes& wishes, const Machine& machine);
/// `open` gives the file of a path.
void use_drafts(PlanInputs& inputs, const GgufFile& file, const moe_wishes& wishes,
                const std::function<GgufFile(const char*)>& open, const Warn& warn);

moe_plan described_plan(Plan plan, const Machine& machine);

}  // namespace moe::api
