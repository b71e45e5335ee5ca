// Predicts the time that a plan takes. `docs/placement.md` sets the model out.
#pragma once

#include "placement/machine.h"
#include "placement/plan.h"

namespace moe {

/// A smaller gain is within the error of a prediction.
constexpr double worthwhile_gain = 1.05;

/// The share of an MTP head's or a draft model's tokens that is taken to pass, until it has been measured.
constexpr double usual_acceptance = 0.8;

/// Plans are compared on a prompt of this length. It has several batches, so that GPUs can overlap them.
constexpr int long_prompt_tokens = 32768;

/// Seconds, by who does the work. They add up, because what the CPU's experts hide of a GPU's work is left out.
struct PhaseTimes {
    double cpu_dense = 0;
    double cpu_experts = 0;
    double gpu = 0;  ///< with launches, crossings of the link, and waits for uploads

    double total() const { return cpu_dense + cpu_experts + gpu; }
};

/// For `tokens` more of a sequence that has `depth`, and the logits of the last.
PhaseTimes predict(const Plan& plan, const Machine& machine, int tokens, int depth);

/// What the engine goes by when it shares a layer's experts out. All zero for a layer that is not on a GPU.
ExpertCosts expert_costs(const Plan& plan, const Machine& machine, size_t layer);
/// Several GPUs overlap their batches if each has one run of layers, and the CPU none.
Overlap overlap_of(const Plan& plan, const Machine& machine);
/// The experts that a GPU's cache may upload for each token: what its link carries in half a token's time.
double upload_budget(const Plan& plan, const Machine& machine, int place);

/// The plan's own, with its costs filled in.
Drafting predict_drafting(const Plan& plan, const Machine& machine);
/// By how much drafts of the best length multiply the speed, if each of their tokens passes with this chance.
double predict_draft_gain(const Plan& plan, double acceptance);

/// The length of prompt for which a plan's speed is given: that of a long one, if the context holds it.
int rated_prompt_tokens(const Plan& plan);

/// In tokens a second, from an empty context.
double predict_prompt_speed(const Plan& plan, const Machine& machine);
double predict_decode_speed(const Plan& plan, const Machine& machine);

}  // namespace moe
