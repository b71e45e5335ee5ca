// Drives the real choice of drafts with a drafter that is right by a given chance, and with given costs.
#pragma once

#include <random>

#include "libmoe/model/drafts/speculator.h"

namespace moe::schedule {

struct DraftScript {
    Drafting predicted;
    Drafting real;          ///< what steps and passes turn out to cost
    double acceptance = 0;  ///< of each token, whatever came of the others
    int sequences = 1;
    int answer_tokens = 512;
    double noise = 0;  ///< by which share a time may be off
};

/// It always guesses token 0, and is always as sure, so only what comes of its guesses tells how good they are.
class ScriptedDrafter final : public Drafter {
public:
    ScriptedDrafter(double& clock, double pass_cost) : clock_(clock), pass_cost_(pass_cost) {}

    void extend(std::span<Draft* const> drafts) override {
        clock_ += pass_cost_;
        for (Draft* draft : drafts) {
            draft->tokens.push_back(0);
            draft->confidences.push_back(static_cast<float>(usual_acceptance));
        }
    }

private:
    double& clock_;
    double pass_cost_;
};

/// The speed of many answers, over that with no drafts.
inline double gain_of(const DraftScript& script) {
    constexpr int answers = 40;
    double clock = 0;
    const Limits limits = {INT_MAX, script.sequences, max_decode_tokens, {}, 1, max_decode_tokens - 1};
    Speculator speculator({limits, script.predicted, nullptr,
                           std::make_shared<ScriptedDrafter>(clock, script.real.pass_cost), [&] { return clock; }});
    std::mt19937 random(1);
    std::uniform_real_distribution<double> uniform;
    std::vector<int> lengths(script.sequences);
    int tokens = 0;
    while (tokens < answers * script.answer_tokens) {
        for (int sequence = 0; sequence < script.sequences; ++sequence) {
            if (lengths[sequence] >= script.answer_tokens) {
                lengths[sequence] = 0;
                speculator.start(sequence);
            }
            speculator.add(sequence, {}, 0);
        }
        speculator.propose();
        size_t rows = 0;
        for (int sequence = 0; sequence < script.sequences; ++sequence) {
            rows += 1 + speculator.draft_of(sequence).size();
            for (bool goes_on = true; goes_on; ++lengths[sequence], ++tokens) {
                goes_on = speculator.passes(sequence, uniform(random) < script.acceptance ? 0 : 1);
            }
        }
        clock += script.real.step_costs[rows];
        speculator.end_step(script.real.step_costs[rows] * (1 + script.noise * (2 * uniform(random) - 1)));
    }
    return tokens / clock * script.real.step_costs[script.sequences] / script.sequences;
}

}  // namespace moe::schedule
