#include "cpu/prefetch_trial.h"

#include <algorithm>

#include "core/stopwatch.h"

namespace moe::cpu {
namespace {

/// The usual way comes first. Zen 5 has been fastest with a shorter lead on one machine and a longer one on another,
/// and Zen 3 with two streams.
constexpr std::array<Prefetching, 4> ways = {{{}, {4000, false}, {11000, false}, {2000, true}}};
constexpr double trial_seconds = 0.05;
constexpr size_t least_rounds = 9;
constexpr double worthwhile_saving = 0.03;

}  // namespace

void choose_prefetching(Processor& processor, ExpertRunner& runner, std::span<const SlicedExperts> layers) {
    std::vector<std::pair<const SlicedExperts*, int>> experts;
    size_t size_bytes = 0;
    for (const SlicedExperts& layer : layers) {
        for (int expert = 0; expert < std::ssize(layer.slices) / layer.layout.slices(); ++expert) {
            if (layer.has(expert)) {
                experts.emplace_back(&layer, expert);
                size_bytes += layer.layout.expert_bytes();
            }
        }
    }
    size_t cache_bytes = 32 * mebibyte;  // at least, since a virtual machine may not say
    for (const CpuNode& node : processor.workers.nodes()) {
        cache_bytes += node.cache_bytes;
    }
    if (size_bytes < 4 * cache_bytes) {
        return;
    }

    std::array<std::vector<double>, ways.size()> byte_seconds;
    const Stopwatch trial;
    for (size_t turn = 0; byte_seconds.back().size() < least_rounds || trial.seconds() < trial_seconds; ++turn) {
        const auto [layer, expert] = experts[turn % experts.size()];
        std::vector<float> values(2 * static_cast<size_t>(layer->layout.hidden));
        const Rows rows = dense_rows(values.data(), 2, layer->layout.hidden);
        const Route route = {expert, 1};
        processor.prefetching = ways[turn % ways.size()];
        const Stopwatch call;
        runner.run(*layer, rows.rows(0, 1), dense_rows(&route, 1, 1), rows.rows(1, 1));
        byte_seconds[turn % ways.size()].push_back(call.seconds() / static_cast<double>(layer->layout.expert_bytes()));
    }
    std::array<double, ways.size()> medians = {};
    std::ranges::transform(byte_seconds, medians.begin(), [](std::vector<double>& times) {
        std::ranges::sort(times);
        return times[times.size() / 2];
    });
    medians.front() *= 1 - worthwhile_saving;
    processor.prefetching = ways[std::ranges::min_element(medians) - medians.begin()];
}

}  // namespace moe::cpu
