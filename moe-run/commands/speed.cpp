#include "moe-run/commands/speed.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

class SilentAnswer final : public Generation {
public:
    using Generation::Generation;

    std::string error;

    bool is_cancelled() const override { return false; }

private:
    void on_output(const AnswerParts& /*parts*/, const std::optional<TokenLogprobs>& /*logprobs*/) override {}
    void on_end(Reason /*reason*/, std::string_view message) override { error = message; }
};

/// Counts what a decoder does from its making on.
class Tally {
public:
    explicit Tally(const Decoder& decoder)
        : decoder_(decoder), times_(decoder.times()), counts_(decoder.expert_counts()) {}

    /// As one of the repetitions.
    void add_to(Speed& speed, int tokens, int repetitions) const {
        for (const auto phase : {&PhaseTimes::cpu_dense, &PhaseTimes::cpu_experts, &PhaseTimes::gpu}) {
            speed.token_times.*phase += (decoder_.times().*phase - times_.*phase) / repetitions / tokens;
        }
        speed.hit_rate += decoder_.expert_counts().hit_rate_since(counts_).value_or(0) / repetitions;
        speed.guess_rate += decoder_.expert_counts().guess_rate_since(counts_).value_or(0) / repetitions;
    }

private:
    const Decoder& decoder_;
    PhaseTimes times_;
    ExpertCounts counts_;
};

}  // namespace

double Speed::mean() const {
    return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
}

double Speed::deviation() const {
    const double squares = std::transform_reduce(samples.begin(), samples.end(), 0.0, std::plus(),
                                                 [middle = mean()](double rate) { return std::pow(rate - middle, 2); });
    return samples.size() > 1 ? std::sqrt(squares / static_cast<double>(samples.size() - 1)) : 0;
}

/// Adds random tokens to the one sequence, and computes the logits of the last.
void SpeedMeter::feed(int count) {
    while (count > 0) {
        batch_.clear();
        for (int position = decoder_.length(0); count > 0 && std::ssize(batch_) < decoder_.call_tokens(); ++position) {
            batch_.push_back({0, position, static_cast<int32_t>(random_() % decoder_.vocabulary()), --count == 0});
        }
        decoder_.decode(batch_, logits_);
        stop_if_interrupted();
    }
}

void SpeedMeter::prepare(const SpeedTest& test) {
    if (start_depth_ == test.depth) {
        decoder_.restore(0, start_);
    } else {
        decoder_.clear(0);
        feed(test.depth);
        start_ = decoder_.save(0);
        start_depth_ = test.depth;
    }
    const int batch = std::min(test.prompt, decoder_.limits().batch_tokens);
    feed(batch > largest_batch_ ? batch : 1);
    largest_batch_ = std::max(largest_batch_, batch);
}

Speed SpeedMeter::measure(const SpeedTest& test, int repetitions) {
    prepare(test);
    Speed speed;
    while (std::ssize(speed.samples) < repetitions) {
        decoder_.restore(0, start_);
        const Tally tally(decoder_);
        const Stopwatch stopwatch;
        feed(test.prompt);
        for (int step = 0; step < test.generated; ++step) {
            feed(1);
        }
        speed.samples.push_back(test.tokens() / stopwatch.seconds());
        tally.add_to(speed, test.tokens(), repetitions);
    }
    return speed;
}

Speed measure_continuing(Decoder& decoder, const Tokenizer& tokenizer, const std::vector<Token>& text, int generated,
                         int repetitions) {
    GenerationOptions options = {.max_tokens = generated + 1, .ignore_end = true};
    options.sampling.temperature = 0;
    Scheduler scheduler(decoder, tokenizer, gibibyte);
    Speed speed;
    while (std::ssize(speed.samples) < repetitions) {
        const auto answer = std::make_shared<SilentAnswer>(tokenizer, Prompt{text}, options);
        std::optional<Tally> tally;
        for (scheduler.add(answer); !scheduler.is_idle(); scheduler.step()) {
            if (!tally && answer->usage().generated_tokens > 0) {
                tally.emplace(decoder);
            }
            stop_if_interrupted();
        }
        if (!tally || !answer->error.empty()) {
            throw failure("the text could not be continued: {}", answer->error);
        }
        speed.samples.push_back(answer->usage().decode_speed());
        speed.drafted_tokens += answer->usage().drafted_tokens;
        speed.accepted_tokens += answer->usage().accepted_tokens;
        tally->add_to(speed, generated, repetitions);
    }
    return speed;
}

Work least_work(const ModelSizes& sizes, const SpeedTest& test) {
    const double tokens = std::max(test.prompt, 1);
    const double positions = test.depth + test.tokens() / 2.0;
    Work total;
    const auto add = [&](const Work& work, double readings, double uses) {
        total += {work.bytes * readings / tokens, work.multiplies * uses / tokens, work.cpu_effort * uses / tokens};
    };
    for (const ModelSizes::Layer& layer : sizes.layers) {
        add(layer.matrices, 1, tokens);
        add(layer.recurrence, 1, tokens);
        add(layer.position, positions, positions * tokens);
        // Routes are taken to be uniform, and the last layer's experts serve only the logits.
        const double routed = &layer == &sizes.layers.back() ? 1 : tokens;
        const double unvisited = std::pow(1 - layer.experts_used / std::max<double>(layer.experts, 1), routed);
        add(layer.expert, layer.experts * (1 - unvisited), routed * layer.experts_used);
    }
    add(sizes.output, 1, 1);
    return total;
}

double predict_speed(const Plan& plan, const Machine& machine, const SpeedTest& test) {
    return test.prompt > 0 ? test.prompt / predict(plan, machine, test.prompt, test.depth).total()
                           : 1 / predict(plan, machine, 1, test.depth + test.generated / 2).total();
}

}  // namespace moe::program
