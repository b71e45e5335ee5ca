// Prompt and decode speed on random tokens, measured as llama-bench does.
#pragma once

#include <random>

#include "libmoe/serving/generation.h"
#include "moe-run/setup.h"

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
    double guess_rate = 0;        ///< the share of the chosen experts that the lookahead had named
    int64_t drafted_tokens = 0;
    int64_t accepted_tokens = 0;

    double mean() const;
    double deviation() const;
};

/// Its tests share their preparation: a depth is filled, and a size of batch warmed up, only when it is new.
class SpeedMeter {
public:
    explicit SpeedMeter(Decoder& decoder) : decoder_(decoder) {}

    Speed measure(const SpeedTest& test, int repetitions);

private:
    void prepare(const SpeedTest& test);
    void feed(int count);

    Decoder& decoder_;
    std::mt19937 random_;
    std::vector<BatchToken> batch_;
    std::vector<float> logits_ = std::vector<float>(decoder_.vocabulary());
    SavedSequence start_;
    std::optional<int> start_depth_;
    int largest_batch_ = 0;
};

/// Of greedy decoding after a text, with whatever drafts the plan has. The answer has `generated` tokens after its
/// first.
Speed measure_continuing(Decoder& decoder, const Tokenizer& tokenizer, const std::vector<Token>& text, int generated,
                         int repetitions);

/// The least that any engine must read and multiply, for each token of the test.
Work least_work(const ModelSizes& sizes, const SpeedTest& test);
double predict_speed(const Plan& plan, const Machine& machine, const SpeedTest& test);

}  // namespace moe::program
