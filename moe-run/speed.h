// Prompt and decode speed on random tokens, measured as llama-bench does.
#pragma once

#include "moe-run/loaded_model.h"

namespace moe::program {

/// One of `prompt` and `generated` is zero.
struct SpeedTest {
    int prompt = 0;
    int generated = 0;
    int depth = 0;

    int tokens() const { return prompt + generated; }
};

struct Speed {
    std::vector<double> samples;  ///< tokens a second, for each repetition
    PhaseTimes token_times;       ///< the mean
    double hit_rate = 0;          ///< of the expert caches, while decoding

    double mean() const;
    double deviation() const;
};

Speed measure_speed(LoadedModel& model, const SpeedTest& test, int repetitions);
double predict_speed(const Plan& plan, const Machine& machine, const SpeedTest& test);

}  // namespace moe::program
