#include "libmoe/model/drafts/step_costs.h"

#include <cmath>

namespace moe {
namespace {

/// One step may have been held up by anything, so no measurement counts as further off than this factor.
constexpr double largest_error = 1.5;
/// While the errors are no larger than this factor, plain steps get rarer, up to one in so many.
constexpr double usual_error = 1.2;
constexpr int longest_period = 32;
constexpr double least_weight = 0.1;
/// Each lesson draws the other lengths this far along, so that one that seemed dear once is not shunned for good.
constexpr double neighbours_weight = 0.03;

}  // namespace

StepCosts::StepCosts(const Drafting& predicted) : predicted_(predicted.step_costs), pass_(predicted.pass_cost) {}

double StepCosts::predicted_extra(int sequences, int drafted) const {
    constexpr double least_for_a_token = 0.01;
    return std::max(predicted_[sequences + drafted] - predicted_[sequences], least_for_a_token * drafted);
}

double StepCosts::of_step(int sequences, int drafted) const {
    return predicted_[sequences] + corrections_[sequences][drafted].factor * predicted_extra(sequences, drafted);
}

void StepCosts::correct(const Step& step, double log_error) {
    auto& all = corrections_[step.sequences];
    Correction& own = all[step.drafted];
    const double weight = std::max(1.0 / (++own.lessons + 1), least_weight);
    const double cost = of_step(step.sequences, step.drafted) * std::exp(weight * log_error);
    own.factor = std::max(cost - predicted_[step.sequences], 0.0) / predicted_extra(step.sequences, step.drafted);
    for (Correction& other : all) {
        other.factor += (other.lessons == 0 ? weight : neighbours_weight) * (own.factor - other.factor);
    }
}

void StepCosts::learn_step(int sequences, int drafted, double seconds) {
    const Step step = {sequences, drafted, seconds};
    const Step last = std::exchange(last_, step);
    unit_seconds_ = seconds / of_step(sequences, drafted);
    steps_since_plain_ = drafted > 0 ? steps_since_plain_ + 1 : 0;
    if (last.sequences != sequences || last.drafted == drafted) {
        return;
    }
    const double last_unit_seconds = last.seconds / of_step(sequences, last.drafted);
    const double log_error = std::log(std::clamp(unit_seconds_ / last_unit_seconds, 1 / largest_error, largest_error));
    // The longer step takes the blame, so every cost rests in the end on that of a plain step.
    drafted > last.drafted ? correct(step, log_error) : correct(last, -log_error);
    if (drafted == 0) {
        const bool was_near = std::abs(log_error) < std::log(usual_error);
        plain_step_period_ = std::clamp(was_near ? 2 * plain_step_period_ : plain_step_period_ / 2, 2, longest_period);
    }
}

void StepCosts::learn_pass(double seconds) {
    if (unit_seconds_ > 0) {
        pass_ += least_weight * (std::min(seconds / unit_seconds_, 2 * pass_) - pass_);
    }
}

}  // namespace moe
