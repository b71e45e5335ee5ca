#include "placement/bottlenecks.h"

#include <algorithm>

namespace moe {
namespace {

struct Change {
    std::string text;
    Machine machine;
    PlanOptions options;
};

/// A change's speed is multiplied by `correction`.
std::optional<std::string> best_of(const std::vector<Change>& changes, const ModelSizer& model, double speed,
                                   double correction) {
    std::optional<std::string> best;
    double best_speed = speed * worthwhile_gain;
    for (const Change& change : changes) {
        const std::optional<Plan> plan = plan_if_it_fits(model, change.machine, change.options);
        const double changed_speed = plan ? correction * predict_decode_speed(*plan, change.machine) : 0;
        if (changed_speed > best_speed) {
            best_speed = changed_speed;
            best = fmt::format("{} would decode {:.1f} tokens/s", change.text, best_speed);
        }
    }
    return best;
}

std::vector<Change> free_changes(const Plan& plan, const Machine& machine, const PlanOptions& options) {
    constexpr int modest_context = 8192;
    std::vector<Change> changes = {{"leaving the placement to the planner", machine, options.unconstrained()}};
    if (plan.limits.context > modest_context) {
        changes.push_back({fmt::format("`context` {}", modest_context), machine, options});
        changes.back().options.context = modest_context;
    }
    if (plan.limits.batch_tokens > default_batch_tokens) {
        changes.push_back(
            {fmt::format("`batch_tokens` {}, which slows prompts,", default_batch_tokens), machine, options});
        changes.back().options.batch_tokens = default_batch_tokens;
    }
    if (machine.cpu_quota) {
        changes.push_back({"lifting the CPU quota", machine, options});
        changes.back().machine.cpu_quota.reset();
    }
    return changes;
}

std::vector<Change> purchases(const Machine& machine, const PlanOptions& options) {
    std::vector<Change> changes(3, {"", machine, options.unconstrained()});
    changes[0].text = machine.gpus.empty() ? "a card of 24 GiB" : "another card of 24 GiB";
    changes[0].machine.gpus.push_back(gpu_named("3090"));
    changes[0].machine.gpus.back().device = machine.gpus.empty() ? 0 : machine.gpus.back().device + 1;
    changes[1].text = "a CPU that reads RAM twice as fast";
    changes[1].machine.rates.core_read *= 2;
    changes[1].machine.rates.node_read *= 2;
    changes[2].text = "VRAM twice as fast";
    for (Machine::Gpu& gpu : changes[2].machine.gpus) {
        gpu.rates.read *= 2;
    }
    return changes;
}

}  // namespace

std::string bottleneck(const Plan& plan, const Machine& machine) {
    const PhaseTimes times = predict(plan, machine, 1, 0);
    const auto [seconds, phase] =
        std::max({std::pair<double, std::string_view>{times.cpu_experts, "reading experts from RAM"},
                  {times.cpu_dense, "reading dense weights from RAM"},
                  {times.gpu, "the GPU's work"}});
    return fmt::format("{} takes {:.0f} % of a token's {:.1f} ms", phase, 100 * seconds / times.total(),
                       1e3 * times.total());
}

std::optional<Plan> loose_plan(const Plan& plan, const ModelSizer& model, const Machine& machine, PlanOptions options) {
    options.context = plan.limits.context;
    std::optional<Plan> loose = plan_if_it_fits(model, machine, options.unconstrained());
    const auto contents = [](const Plan::Memory& gpu) { return gpu.contents.cache; };
    if (loose && loose->layers == plan.layers && std::ranges::equal(loose->gpus, plan.gpus, {}, contents, contents) &&
        loose->output == plan.output && loose->shards == plan.shards && loose->threads() == plan.threads()) {
        loose.reset();
    }
    return loose;
}

std::string best_change(const Plan& plan, const ModelSizer& model, const Machine& machine, PlanOptions options) {
    options.context = plan.limits.context;
    const double speed = predict_decode_speed(plan, machine);
    // The plans that are tried have their hit rates from fewer of the recorded routes than this one.
    const std::optional<Plan> sampled = model.apply_routes ? plan_if_it_fits(model, machine, options) : std::nullopt;
    const double correction = sampled ? speed / predict_decode_speed(*sampled, machine) : 1;
    if (const auto change = best_of(free_changes(plan, machine, options), model, speed, correction)) {
        return *change;
    }
    return best_of(purchases(machine, options), model, speed, correction)
        .value_or("no one change would speed decoding by 5 %");
}

}  // namespace moe
