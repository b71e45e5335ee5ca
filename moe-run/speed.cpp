#include "moe-run/speed.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "moe-run/terminal.h"

namespace moe::program {

double Speed::mean() const {
    return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
}

double Speed::deviation() const {
    const double squares = std::transform_reduce(samples.begin(), samples.end(), 0.0, std::plus(),
                                                 [middle = mean()](double rate) { return std::pow(rate - middle, 2); });
    return samples.size() > 1 ? std::sqrt(squares / static_cast<double>(samples.size() - 1)) : 0;
}

Speed measure_speed(LoadedModel& model, const SpeedTest& test, int repetitions) {
    Decoder& decoder = model.decoder();
    std::mt19937 random;
    std::vector<Token> tokens;
    const auto feed = [&](int count) {
        tokens.resize(count);
        std::ranges::generate(tokens, [&] { return random() % decoder.vocabulary(); });
        model.feed(tokens);
        stop_if_interrupted();
    };
    decoder.clear(0);
    feed(test.depth);
    const SavedSequence start = decoder.save(0);
    feed(std::clamp(test.prompt, 1, model.plan().limits.batch_tokens));  // to warm up

    Speed speed;
    const PhaseTimes before = decoder.times();
    const ExpertCounts counts_before = decoder.expert_counts();
    while (std::ssize(speed.samples) < repetitions) {
        decoder.restore(0, start);
        const Stopwatch stopwatch;
        feed(test.prompt);
        for (int step = 0; step < test.generated; ++step) {
            feed(1);
        }
        speed.samples.push_back(test.tokens() / stopwatch.seconds());
    }
    for (const auto phase : {&PhaseTimes::cpu_dense, &PhaseTimes::cpu_experts, &PhaseTimes::gpu}) {
        speed.token_times.*phase = (decoder.times().*phase - before.*phase) / repetitions / test.tokens();
    }
    speed.hit_rate = decoder.expert_counts().hit_rate_since(counts_before).value_or(0);
    return speed;
}

double predict_speed(const Plan& plan, const Machine& machine, const SpeedTest& test) {
    return test.prompt > 0 ? test.prompt / predict(plan, machine, test.prompt, test.depth).total()
                           : 1 / predict(plan, machine, 1, test.depth + test.generated / 2).total();
}

}  // namespace moe::program
