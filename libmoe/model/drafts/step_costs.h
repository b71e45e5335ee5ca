#pragma once

#include "placement/plan.h"

namespace moe {

/// What drafts add to the time of a step, in plain steps of one sequence. It starts from the plan's prediction.
///
/// Steps get slower as the context grows, and with whatever else the machine does. So it learns only from the ratio of
/// two steps in a row, which cancels that.
class StepCosts {
public:
    explicit StepCosts(const Drafting& predicted);

    /// Of a step of so many sequences, with so many drafted tokens in all.
    double of_step(int sequences, int drafted) const;
    /// Of one more token for each draft, from an MTP head or a draft model.
    double of_pass() const { return pass_; }

    /// Now and then a step must be a plain one, to measure the others against.
    bool needs_plain_step() const { return steps_since_plain_ >= plain_step_period_; }

    void learn_step(int sequences, int drafted, double seconds);
    void learn_pass(double seconds);
    /// The next step will not follow the last.
    void interrupt() { last_ = {}; }

private:
    /// Of the predicted cost of a number of drafted tokens.
    struct Correction {
        double factor = 1;
        int lessons = 0;
    };

    struct Step {
        int sequences = 0;
        int drafted = 0;
        double seconds = 0;
    };

    double predicted_extra(int sequences, int drafted) const;
    void correct(const Step& step, double log_error);

    std::array<double, max_decode_tokens + 1> predicted_;
    std::array<std::array<Correction, max_decode_tokens>, max_decode_tokens>
        corrections_;  ///< by sequences, and drafted
    double pass_;
    double unit_seconds_ = 0;
    Step last_;
    int steps_since_plain_ = 0;
    int plain_step_period_ = 4;
};

}  // namespace moe
