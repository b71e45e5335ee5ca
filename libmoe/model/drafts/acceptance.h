#pragma once

#include <algorithm>
#include <array>

#include "placement/cost_model.h"

namespace moe {

/// How often one drafter's guesses have been right of late, in one answer.
class Acceptance {
public:
    /// The chance that a guess is right, before it has been made.
    double usual() const { return all_.share(usual_acceptance); }

    /// The same for a guess with this confidence. The drafter's word is scaled by how well it has held so far, and
    /// then gives way to what came of guesses like this one.
    double chance(float confidence) const {
        const double trust = (all_.right + prior_trials) / (promised_ + prior_trials);
        return by_confidence_[grade_of(confidence)].share(std::min(trust * confidence, surest));
    }

    void learn(float confidence, bool was_right) {
        all_.add(was_right);
        promised_ = memory * promised_ + confidence;
        by_confidence_[grade_of(confidence)].add(was_right);
    }

    /// For each step without a guess. A drafter that was given up is thus tried again, since the text changes.
    void fade() {
        constexpr double kept = 0.99;
        all_.fade(kept);
        promised_ *= kept;
    }

private:
    static constexpr int grades = 8;
    static constexpr double prior_trials = 3;
    static constexpr double memory = 0.97;
    static constexpr double surest = 0.97;

    struct Tally {
        double right = 0;
        double trials = 0;

        double share(double prior) const { return (right + prior_trials * prior) / (trials + prior_trials); }
        void fade(double kept) { *this = {kept * right, kept * trials}; }
        void add(bool was_right) { *this = {memory * right + (was_right ? 1 : 0), memory * trials + 1}; }
    };

    static int grade_of(float confidence) { return std::min(static_cast<int>(confidence * grades), grades - 1); }

    Tally all_;
    double promised_ = 0;  ///< the sum of the confidences in `all_`
    std::array<Tally, grades> by_confidence_;
};

}  // namespace moe
