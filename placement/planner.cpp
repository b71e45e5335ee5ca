#include "placement/planner.h"

#include <algorithm>
#include <numeric>

#include "libmoe/core/error.h"
#include "libmoe/core/units.h"
#include "placement/cost_model.h"
#include "placement/gpu_layout.h"
#include "placement/node_layout.h"

namespace moe {
namespace {

constexpr int usual_context = 32768;
constexpr int longest_chosen_batch = 8192;
constexpr int shortest_useful_context = 2048;

bool overflows(const Plan::Memory& memory) {
    return memory.contents.total() > memory.budget_bytes;
}

bool fits(const Plan& plan) {
    return !overflows(plan.ram) && std::ranges::none_of(plan.gpus, overflows);
}

bool lies_in_vram(const Plan& plan) {
    return fits(plan) && plan.output != on_cpu && plan.layers_on(on_cpu) == 0 && plan.experts_on(on_cpu) == 0;
}

/// It may overflow.
Plan draft(const ModelOutline& model, const Machine& machine, const Wishes& wishes, int context) {
    Plan empty;
    const int sequences = wishes.sequences.value_or(1);
    const int64_t batch_tokens = std::min<int64_t>(
        {wishes.batch_tokens.value_or(default_batch_tokens), wishes.batch_limit, int64_t{context} * sequences});
    empty.limits = {context,
                    sequences,
                    static_cast<int>(batch_tokens),
                    {wishes.key_type.value_or(CacheType::f16), wishes.value_type.value_or(CacheType::f16)}};
    empty.nodes = choose_threads(machine, wishes);
    empty.sizes = model.sizes(empty.limits, empty.nodes);
    const auto lay_out = [&](size_t ram_excess_bytes) {
        Plan plan = empty;
        lay_out_gpus(plan, machine, wishes, ram_excess_bytes);
        plan.ram = {machine.free_ram_bytes, plan.contents_of(on_cpu)};
        return plan;
    };
    // Experts that have a cache are pinned, so the system cannot take any of their memory back.
    const size_t comfortable_bytes = machine.free_ram_bytes - machine.free_ram_bytes / 16;
    Plan plan = lay_out(0);
    if (plan.ram.contents.total() > comfortable_bytes) {
        plan = lay_out(plan.ram.contents.total() - comfortable_bytes);
    }
    return overflows(plan.ram) ? lay_out(SIZE_MAX) : plan;
}

Plan draft_with_context(const ModelOutline& model, const Machine& machine, const Wishes& wishes) {
    const int trained = std::min(model.trained_context, most_context);
    if (wishes.context) {
        return draft(model, machine, wishes, *wishes.context == 0 ? trained : *wishes.context);
    }
    const int least = std::min(trained, std::max(wishes.least_context, shortest_useful_context));
    Plan plan = draft(model, machine, wishes, std::clamp(usual_context, least, trained));
    while (!fits(plan) && plan.limits.context > least) {
        plan = draft(model, machine, wishes, std::max(least, plan.limits.context / 2));
    }
    while (lies_in_vram(plan) && plan.limits.context < trained) {
        Plan longer = draft(model, machine, wishes, std::min(trained, 2 * plan.limits.context));
        if (!lies_in_vram(longer)) {
            break;
        }
        plan = std::move(longer);
    }
    return plan;
}

/// An upload serves a whole batch, so where experts stream, the batch doubles for as long as that repays its VRAM.
Plan with_best_batch(Plan shortest, const ModelOutline& model, const Machine& machine, Wishes wishes) {
    const auto pool_bytes = [](const Plan& plan) {
        return std::transform_reduce(plan.gpus.begin(), plan.gpus.end(), size_t{0}, std::plus(),
                                     [](const Plan::Memory& gpu) { return gpu.pool.size_bytes; });
    };
    const auto prompt_seconds = [&](const Plan& plan) {
        return predict(plan, machine, std::min(plan.limits.context, longest_chosen_batch), 0).total();
    };
    lay_out_nodes(shortest, machine);
    Plan best = shortest;
    const bool may_grow = !wishes.batch_tokens && std::ranges::any_of(shortest.gpus, [](const Plan::Memory& gpu) {
        return gpu.pool.staging_bytes > 0;
    });
    for (int tokens = 2 * default_batch_tokens; may_grow && tokens <= longest_chosen_batch; tokens *= 2) {
        wishes.batch_tokens = tokens;
        Plan plan = draft(model, machine, wishes, shortest.limits.context);
        if (!fits(plan) || plan.layers_on(on_cpu) > shortest.layers_on(on_cpu) ||
            pool_bytes(plan) < pool_bytes(shortest) / 4 * 3) {
            break;
        }
        lay_out_nodes(plan, machine);
        if (prompt_seconds(plan) * worthwhile_gain < prompt_seconds(best)) {
            best = std::move(plan);
        }
    }
    return best;
}

Plan finish(Plan plan, const ModelOutline& model, const Machine& machine, const Wishes& wishes) {
    plan = with_best_batch(std::move(plan), model, machine, wishes);
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        plan.expert_costs.push_back(expert_costs(plan, machine, layer));
    }
    for (int place = 0; place < std::ssize(plan.gpus) && !wishes.reproducible; ++place) {
        plan.gpus[place].pool.uploads_a_token = upload_budget(plan, machine, place);
    }
    mark_preloads(plan, wishes.preloads);
    if (model.foresee) {
        model.foresee(plan);
    }
    plan.pin_limit_bytes = machine.pin_limit_bytes;
    plan.is_reproducible = wishes.reproducible;
    plan.ram_is_tight = plan.ram.contents.total() > machine.free_ram_bytes / 2;
    const int64_t per_node = int64_t{wishes.threads_per_node.value_or(0)} * std::ssize(plan.nodes);
    if (wishes.threads.value_or(std::min<int64_t>(per_node, INT_MAX)) > plan.threads()) {
        plan.notes.push_back(fmt::format(
            "the threads are cut to {}, the physical cores that this process may keep busy", plan.threads()));
    }
    if (plan.limits.context > model.trained_context) {
        plan.notes.push_back(
            fmt::format("the model was trained on a context of only {} tokens", model.trained_context));
    }
    return plan;
}

std::string shortfall(const Plan& plan, const Machine& machine) {
    const auto gpu = std::ranges::find_if(plan.gpus, overflows);
    const Plan::Memory& memory = gpu == plan.gpus.end() ? plan.ram : *gpu;
    return fmt::format(
        "with a context of {} tokens this needs {} {}, {} of it for experts, and there is {} to give",
        plan.limits.context, format_bytes(memory.contents.total()),
        gpu == plan.gpus.end() ? "of RAM" : fmt::format("on GPU {}", machine.gpus[gpu - plan.gpus.begin()].device),
        format_bytes(memory.contents.experts), format_bytes(memory.budget_bytes));
}

std::string what_would_fit(const Plan& failed, const ModelOutline& model, const Machine& machine,
                           const Wishes& wishes) {
    const Wishes loose = wishes.unconstrained();
    Plan plan = draft(model, machine, loose, failed.limits.context);
    if (fits(plan)) {
        return fmt::format(
            "it fits with no placement flags or rules, which leaves {} layers and {} of experts to the CPU",
            plan.layers_on(on_cpu), format_bytes(plan.ram.contents.experts));
    }
    for (int context = failed.limits.context / 2; context >= shortest_useful_context / 4; context /= 2) {
        const bool as_wished = fits(draft(model, machine, wishes, context));
        plan = draft(model, machine, loose, context);
        if (as_wished || fits(plan)) {
            return fmt::format("it fits with -c {}{}", context, as_wished ? "" : " and no placement flags or rules");
        }
    }
    return fmt::format("it would fit with {} more of RAM or VRAM, or from a file that much smaller",
                       format_bytes(plan.ram.contents.total() - plan.ram.budget_bytes));
}

}  // namespace

std::optional<Plan> plan_if_it_fits(const ModelOutline& model, const Machine& machine, const Wishes& wishes) {
    Plan plan = draft_with_context(model, machine, wishes);
    return fits(plan) ? std::optional(finish(std::move(plan), model, machine, wishes)) : std::nullopt;
}

Plan make_plan(const ModelOutline& model, const Machine& machine, const Wishes& wishes) {
    Plan plan = draft_with_context(model, machine, wishes);
    if (!fits(plan)) {
        throw NoFit(shortfall(plan, machine) + "; " + what_would_fit(plan, model, machine, wishes));
    }
    return finish(std::move(plan), model, machine, wishes);
}

}  // namespace moe
