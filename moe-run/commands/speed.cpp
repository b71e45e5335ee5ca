#include "moe-run/commands/speed.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "moe-run/terminal/terminal.h"

namespace moe::program {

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
    const PhaseTimes before = decoder_.times();
    const ExpertCounts counts_before = decoder_.expert_counts();
    while (std::ssize(speed.samples) < repetitions) {
        decoder_.restore(0, start_);
        const Stopwatch stopwatch;
        feed(test.prompt);
        for (int step = 0; step < test.generated; ++step) {
            feed(1);
        }
        speed.samples.push_back(test.tokens() / stopwatch.seconds());
    }
    for (const auto phase : {&PhaseTimes::cpu_dense, &PhaseTimes::cpu_experts, &PhaseTimes::gpu}) {
        speed.token_times.*phase = (decoder_.times().*phase - before.*phase) / repetitions / test.tokens();
    }
    speed.hit_rate = decoder_.expert_counts().hit_rate_since(counts_before).value_or(0);
    speed.guess_rate = decoder_.expert_counts().guess_rate_since(counts_before).value_or(0);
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
