#include "cpu/lead_trial.h"

#include <algorithm>

#include "core/stopwatch.h"

namespace moe::cpu {
namespace {

/// On two Zen 5 cores the best has been the first on one machine and the last on another.
constexpr std::array leads = {4000, usual_lead_bytes, 11000};
constexpr size_t usual_lead = 1;
constexpr double trial_seconds = 0.05;
constexpr size_t least_rounds = 9;
constexpr double worthwhile_saving = 0.03;

}  // namespace

void choose_lead(Processor& processor, ExpertRunner& runner, std::span<const SlicedExperts> layers) {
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

    std::array<std::vector<double>, leads.size()> byte_seconds;
    const Stopwatch trial;
    for (size_t turn = 0; byte_seconds.back().size() < least_rounds || trial.seconds() < trial_seconds; ++turn) {
        const auto [layer, expert] = experts[turn % experts.size()];
        std::vector<float> values(2 * static_cast<size_t>(layer->layout.hidden));
        const Rows rows = dense_rows(values.data(), 2, layer->layout.hidden);
        const Route route = {expert, 1};
        processor.lead_bytes = leads[turn % leads.size()];
        const Stopwatch call;
        runner.run(*layer, rows.rows(0, 1), dense_rows(&route, 1, 1), rows.rows(1, 1));
        byte_seconds[turn % leads.size()].push_back(call.seconds() / static_cast<double>(layer->layout.expert_bytes()));
    }
    std::array<double, leads.size()> medians = {};
    std::ranges::transform(byte_seconds, medians.begin(), [](std::vector<double>& times) {
        std::ranges::sort(times);
        return times[times.size() / 2];
    });
    medians[usual_lead] *= 1 - worthwhile_saving;
    processor.lead_bytes = leads[std::ranges::min_element(medians) - medians.begin()];
}

}  // namespace moe::cpu
