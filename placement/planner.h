// Numbers in, plan out.
#pragma once

#include "core/error.h"
#include "placement/machine.h"
#include "placement/plan.h"
#include "placement/plan_options.h"

namespace moe {

constexpr int default_batch_tokens = 512;

/// The refusal of options that make sense, but need more memory than there is.
class NoFit : public Error {
public:
    explicit NoFit(const std::string& message) : Error(Kind::bad_input, message) {}
};

/// Gives the GPUs their work buffers, then the dense weights and state, since every token reads all of those, and then
/// a larger batch and the experts, or a cache of them. A GPU that would slow the plan is left out.
///
/// Unless the options name one, the context is 32,768 tokens: less if that cannot fit, and more if the whole model is
/// in VRAM with room to spare. For what cannot fit it throws `NoFit`, which says what would.
Plan make_plan(const ModelSizer& model, const Machine& machine, const PlanOptions& options);

/// The same, but nothing for what cannot fit.
std::optional<Plan> plan_if_it_fits(const ModelSizer& model, const Machine& machine, const PlanOptions& options);

}  // namespace moe
