#include "placement/planner.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "placement/alternation.h"
#include "placement/cost_model.h"
#include "placement/gpu_choice.h"
#include "placement/node_layout.h"

namespace moe {
namespace {

constexpr int usual_context = 32768;
constexpr int largest_chosen_batch = 8192;
constexpr int shortest_useful_context = 2048;

bool overflows(const Plan::Memory& memory) {
    return memory.contents.total() > memory.budget_bytes;
}

bool fits(const Plan& plan) {
    return plan.excess_bytes() == 0;
}

bool lies_in_vram(const Plan& plan) {
    return fits(plan) && plan.output != on_cpu && plan.layers_on(on_cpu) == 0 && plan.experts_on(on_cpu) == 0;
}

/// Sets each GPU's budget, and its limit for experts that no rule puts there.
void set_budgets(LayoutTask& task, const Machine& machine, const PlanOptions& options) {
    Plan& plan = task.empty;
    plan.ram.budget_bytes = machine.free_ram_bytes;
    task.cache_limits.assign(machine.gpus.size(), options.expert_cache_bytes.value_or(PlanOptions::unlimited));
    for (const Machine::Gpu& gpu : machine.gpus) {
        const size_t reserve_bytes = options.gpu_reserve_bytes.value_or(std::min(gpu.free_bytes / 8, 512 * mebibyte));
        plan.gpus.push_back({gpu.free_bytes - std::min(gpu.free_bytes, reserve_bytes), {}});
    }
    for (const auto& [device, wish] : options.gpus) {
        const int gpu = place_of_device(device, machine, wish.origin);
        size_t& budget_bytes = plan.gpus[gpu].budget_bytes;
        if (wish.budget_bytes > budget_bytes) {
            plan.notes.push_back(fmt::format("{}: the budget is cut to the {} that GPU {} has to give", wish.origin,
                                             format_bytes(budget_bytes), device));
        }
        budget_bytes = std::min(budget_bytes, wish.budget_bytes.value_or(budget_bytes));
        task.cache_limits[gpu] = options.expert_cache_bytes.value_or(wish.expert_cache_bytes);
    }
}

LayoutTask task_for(const ModelSizer& model, const Machine& machine, const PlanOptions& options, int context,
                    int shards) {
    const int sequences = options.sequences.value_or(1);
    const auto limits_with = [&](int batch_tokens) {
        batch_tokens =
            static_cast<int>(std::min<int64_t>({batch_tokens, options.batch_limit, int64_t{context} * sequences}));
        return Limits{
            context,      sequences,
            batch_tokens, {options.key_type.value_or(CacheType::f16), options.value_type.value_or(CacheType::f16)},
            shards,       std::min({options.drafts.max_tokens, batch_tokens - 1, max_decode_tokens - 1})};
    };
    LayoutTask task;
    Plan& empty = task.empty;
    empty.limits = limits_with(options.batch_tokens.value_or(default_batch_tokens));
    empty.nodes = choose_threads(machine, options);
    empty.sizes = model.sizes(empty.limits, empty.nodes);
    // A GPU reads a weight, and uploads an expert, once for a whole batch. The CPU gains nothing from a larger one.
    const bool may_grow = !options.batch_tokens && !machine.gpus.empty();
    for (int tokens = default_batch_tokens; may_grow && tokens < largest_chosen_batch; tokens *= 2) {
        if (const Limits limits = limits_with(2 * tokens); limits.batch_tokens > tokens) {
            task.larger.push_back({limits, model.sizes(limits, empty.nodes)});
        }
    }
    task.demands = demands_of(options.rules, empty.sizes, machine);
    task.is_frozen = options.reproducible;
    set_budgets(task, machine, options);
    return task;
}

/// It may overflow.
Plan try_context(const ModelSizer& model, const Machine& machine, const PlanOptions& options, int context) {
    const auto make = [&](int shards) { return task_for(model, machine, options, context, shards); };
    return choose_gpus({make, model.why_not_split}, machine, options);
}

Plan try_contexts(const ModelSizer& model, const Machine& machine, const PlanOptions& options) {
    const int trained = std::min(model.trained_context, max_context);
    if (options.context) {
        return try_context(model, machine, options, *options.context == 0 ? trained : *options.context);
    }
    const int least = std::min(trained, std::max(options.least_context, shortest_useful_context));
    Plan plan = try_context(model, machine, options, std::clamp(usual_context, least, trained));
    while (!fits(plan) && plan.limits.context > least) {
        plan = try_context(model, machine, options, std::max(least, plan.limits.context / 2));
    }
    // A longer context takes only VRAM that nothing else wants, so it costs no speed.
    while (lies_in_vram(plan) && plan.limits.context < trained) {
        Limits limits = plan.limits;
        limits.context = std::min(trained, 2 * limits.context);
        Plan longer = resized(plan, {limits, model.sizes(limits, plan.nodes)});
        if (!fits(longer)) {
            break;
        }
        plan = std::move(longer);
    }
    return plan;
}

Plan finish(Plan plan, const ModelSizer& model, const Machine& machine, const PlanOptions& options) {
    lay_out_nodes(plan, machine);
    plan.warnings = idle_rules(options.rules, plan.sizes);
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        plan.expert_costs.push_back(expert_costs(plan, machine, layer));
    }
    for (int place = 0; place < std::ssize(plan.gpus) && !options.reproducible; ++place) {
        plan.gpus[place].pool.uploads_a_token = upload_budget(plan, machine, place);
    }
    plan.overlap = overlap_of(plan, machine);
    plan.alternation = options.reproducible ? Alternation() : alternation_of(plan, machine);
    plan.drafting.looks_up = options.drafts.looks_up;
    plan.drafting = predict_drafting(plan, machine);
    mark_preloads(plan, options.preloads);
    if (model.apply_routes) {
        model.apply_routes(plan);
    }
    plan.pin_limit_bytes = machine.pin_limit_bytes;
    plan.is_reproducible = options.reproducible;
    plan.ram_is_tight = plan.ram.contents.total() > machine.free_ram_bytes / 2;
    const int64_t per_node = int64_t{options.threads_per_node.value_or(0)} * std::ssize(plan.nodes);
    if (options.threads.value_or(std::min<int64_t>(per_node, INT_MAX)) > plan.threads()) {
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

std::string what_would_fit(const Plan& failed, const ModelSizer& model, const Machine& machine,
                           const PlanOptions& options) {
    const PlanOptions loose = options.unconstrained();
    Plan plan = try_context(model, machine, loose, failed.limits.context);
    if (fits(plan)) {
        return fmt::format(
            "it fits with no placement flags or rules, which leaves {} layers and {} of experts to the CPU",
            plan.layers_on(on_cpu), format_bytes(plan.ram.contents.experts));
    }
    for (int context = failed.limits.context / 2; context >= shortest_useful_context / 4; context /= 2) {
        const bool as_asked = fits(try_context(model, machine, options, context));
        plan = try_context(model, machine, loose, context);
        if (as_asked || fits(plan)) {
            return fmt::format("it fits with `context` {}{}", context,
                               as_asked ? "" : " and no placement flags or rules");
        }
    }
    return fmt::format("it would fit with {} more of RAM or VRAM, or from a file that much smaller",
                       format_bytes(plan.ram.contents.total() - plan.ram.budget_bytes));
}

bool wants_drafter(const ModelSizer& model, const PlanOptions& options) {
    return model.sizes_with_drafter && options.drafts.max_tokens > 0;
}

ModelSizer with_drafter(ModelSizer model) {
    model.sizes = model.sizes_with_drafter;
    return model;
}

/// With the drafter only if the user insists on it.
ModelSizer least_of(const ModelSizer& model, const PlanOptions& options) {
    return wants_drafter(model, options) && options.drafts.needs_drafter ? with_drafter(model) : model;
}

/// An MTP head takes memory from the expert cache, or from whatever else comes last. It must make up for that, and may
/// not cost any of the usual context.
Plan with_drafter_if_it_pays(Plan plain, const ModelSizer& model, const Machine& machine, const PlanOptions& options) {
    if (!wants_drafter(model, options) || plain.sizes.drafter) {
        return plain;
    }
    Plan plan = try_contexts(with_drafter(model), machine, options);
    if (!fits(plan) || plan.limits.context < std::min(plain.limits.context, usual_context)) {
        plain.notes.emplace_back("the model's MTP head is left out, for want of memory");
        return plain;
    }
    plan = finish(std::move(plan), model, machine, options);
    const double speed = predict_decode_speed(plan, machine) * predict_draft_gain(plan, usual_acceptance);
    if (speed < worthwhile_gain * predict_decode_speed(plain, machine)) {
        plain.notes.emplace_back("the model's MTP head is left out, since it is not predicted to gain speed here");
        return plain;
    }
    return plan;
}

}  // namespace

std::optional<Plan> plan_if_it_fits(const ModelSizer& model, const Machine& machine, const PlanOptions& options) {
    Plan plan = try_contexts(least_of(model, options), machine, options);
    if (!fits(plan)) {
        return std::nullopt;
    }
    return with_drafter_if_it_pays(finish(std::move(plan), model, machine, options), model, machine, options);
}

Plan make_plan(const ModelSizer& model, const Machine& machine, const PlanOptions& options) {
    if (std::optional<Plan> plan = plan_if_it_fits(model, machine, options)) {
        return *std::move(plan);
    }
    const ModelSizer least = least_of(model, options);
    const Plan failed = try_contexts(least, machine, options);
    throw NoFit(shortfall(failed, machine) + "; " + what_would_fit(failed, least, machine, options));
}

}  // namespace moe
