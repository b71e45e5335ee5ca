#include "placement/alternation.h"

#include "placement/cost_model.h"
#include "placement/device_costs.h"

namespace moe {
namespace {

/// One layer's seconds, for some sequences that go through it together.
struct Turn {
    double mixer;  ///< with the rest of the dense part
    double gpu_experts;
    double cpu_experts;
    double crossing;
    double lookahead_gain;

    double gpu() const { return mixer + gpu_experts; }
    double alone(double gain) const { return mixer + std::max(gpu_experts, cpu_experts - gain) + crossing; }
};

Turn turn_of(const Plan& plan, const Machine& machine, size_t layer, int sequences, double hit_rate) {
    const ModelSizes::Layer& size = plan.sizes.layers[layer];
    const Machine::Gpu& device = machine.gpus[plan.layers[layer].dense];
    const costs::GpuCosts gpu(device, sequences);
    const costs::CpuCosts cpu(plan, machine.rates);
    const double share = static_cast<double>(size.experts_used) / std::max(size.experts, 1);
    const double visited = 1 - std::pow(1 - share, sequences);
    const double missing = plan.experts_of(layer, on_cpu) * (1 - hit_rate);
    const double mixer = gpu.layer(size, 0) + (sequences - 1) * size.recurrence.bytes / device.rates.read;
    return {mixer, gpu.experts(size.expert, (size.experts - missing) * share * sequences, 0),
            missing > 0 ? cpu.experts(size.expert, missing * visited, missing * share * sequences) : 0,
            missing > 0 ? gpu.crossing(2 * plan.sizes.activation_bytes) : 0,
            costs::lookahead_gain(cpu, device, missing * visited * size.expert.bytes, mixer,
                                  static_cast<double>(size.experts * plan.sizes.activation_bytes))};
}

}  // namespace

StepTimes predict_step(const Plan& plan, const Machine& machine, int sequences, double hit_rate) {
    StepTimes times;
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        if (plan.layers[layer].dense == on_cpu) {
            continue;
        }
        const auto turn = [&](int count) { return turn_of(plan, machine, layer, count, hit_rate); };
        const Turn whole = turn(sequences), smaller = turn(sequences / 2), larger = turn(sequences - sequences / 2);
        const double cpu = smaller.cpu_experts + larger.cpu_experts;
        const double gpu = smaller.gpu() + larger.gpu();
        times.one_batch += whole.alone(whole.lookahead_gain);
        times.in_groups += std::max({cpu, gpu, larger.alone(0)});
        times.cpu_in_groups += cpu;
        times.gpu_in_groups += gpu;
    }
    return times;
}

Alternation alternation_of(const Plan& plan, const Machine& machine) {
    constexpr int steps = 20;
    const int most_sequences = std::min({plan.limits.sequences, plan.limits.batch_tokens, max_decode_tokens});
    Alternation alternation;
    for (int sequences = 2; sequences <= most_sequences && plan.shards.empty(); ++sequences) {
        for (int step = 0; step < steps; ++step) {
            const double least = static_cast<double>(step) / steps;
            const StepTimes times = predict_step(plan, machine, sequences, least + 0.5 / steps);
            if (Alternation::HitRates& rates = alternation.of_sequences[sequences];
                worthwhile_gain * times.in_groups < times.one_batch) {
                rates = {std::min(rates.least, least), least + 1.0 / steps};
            }
        }
    }
    return alternation;
}

}  // namespace moe
