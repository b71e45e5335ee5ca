#include "moe-run/commands/plan_report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "core/units.h"
#include "moe-run/terminal/terminal.h"
#include "placement/bottlenecks.h"
#include "placement/cost_model.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

using Json = nlohmann::ordered_json;

std::string counted(size_t count, std::string_view thing) {
    return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string device_name(const Machine& machine, int place) {
    return place == on_cpu ? "cpu" : fmt::format("gpu.{}", machine.gpus[place].device);
}

std::string why_no_gpu(const Plan& plan, const Machine& machine) {
    if (machine.gpus.empty()) {
        return machine.why_no_gpu;
    }
    switch (plan.why_no_gpu) {
        case Plan::NoGpu::slower:
            return "the GPU is predicted to make it slower";
        case Plan::NoGpu::full:
            return "no layer fits in the GPU's free memory";
        default:
            return "the flags or rules leave the GPU nothing";
    }
}

std::string bar(std::string_view label, const Plan::Memory& memory, std::string_view remark) {
    constexpr size_t width = 40;
    const auto [dense, state, work, experts, cache] = memory.contents;
    std::string cells;
    size_t so_far = 0;
    for (const auto& [letter, size_bytes] :
         {std::pair{'D', dense}, {'S', state}, {'W', work}, {'E', experts}, {'C', cache}}) {
        so_far += size_bytes;
        cells.resize(
            std::min(width, (so_far * width + memory.budget_bytes / 2) / std::max<size_t>(memory.budget_bytes, 1)),
            letter);
    }
    return fmt::format("{:<7} [{:.<{}}] {:>10} of {:>10}  {}\n", label, cells, width, format_bytes(so_far),
                       format_bytes(memory.budget_bytes), remark);
}

std::string bars(const Plan& plan, const Machine& machine) {
    std::string text;
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        text += bar(fmt::format("GPU {}", machine.gpus[place].device), plan.gpus[place], machine.gpus[place].name);
    }
    for (size_t node = 0; node < plan.nodes.size(); ++node) {
        text += bar(fmt::format("node {}", plan.nodes[node].os_index), plan.node_memory[node],
                    counted(plan.nodes[node].threads, "thread"));
    }
    return text + "         D dense weights, S sequence state, W work buffers, E experts, C cache of experts\n";
}

std::string pool_uses(const Plan& plan, int place) {
    if (place == on_cpu) {
        return {};
    }
    const ExpertPool& pool = plan.gpus[place].pool;
    std::string text = fmt::format("copies of {:.0f} % of its layers' experts in RAM", 100 * plan.cached_share(place));
    if (pool.staging_bytes > 0) {
        text += fmt::format("; long prompts stream through {}", format_bytes(pool.staging_bytes));
    }
    return text;
}

std::string hit_rates(const Plan& plan, const Machine& machine) {
    std::string text;
    for (int place = 0; place < std::ssize(plan.gpus); ++place) {
        if (const std::optional<double>& replayed = plan.gpus[place].hit_rate; plan.cached_share(place) > 0) {
            text += fmt::format(
                "Cache hits   {:.0f} % on GPU {}, {}\n", 100 * replayed.value_or(plan.cached_share(place)),
                machine.gpus[place].device,
                replayed ? "over the recorded routes" : "with uniform routes; --routes FILE replays real ones");
        }
    }
    return text;
}

std::string holdings(const Plan& plan, int place, const Contents& contents) {
    std::vector<int> dense;
    std::vector<int> whole;
    std::vector<int> partial;
    for (int layer = 0; layer < std::ssize(plan.layers); ++layer) {
        const int all = plan.sizes.layers[layer].experts;
        const int held = plan.experts_of(layer, place);
        if (plan.runs_on(layer, place)) {
            dense.push_back(layer);
        }
        if (held > 0) {
            (held == all ? whole : partial).push_back(layer);
        }
    }
    const auto list = [](std::initializer_list<std::pair<bool, std::string>> items) {
        std::string text;
        for (const auto& [present, item] : items) {
            text += present ? (text.empty() ? "" : "; ") + item : "";
        }
        return text;
    };
    const auto row = [](std::string_view what, size_t size_bytes, const std::string& detail) {
        return size_bytes == 0 ? "" : fmt::format("  {:<8}{:>10}  {}\n", what, format_bytes(size_bytes), detail);
    };
    const std::string part = plan.shards.empty() ? "" : "a shard of ";
    return row("dense", contents.dense,
               list({{place == on_cpu, "the embedding"},
                     {!dense.empty(), part + "layers " + format_intervals(dense)},
                     {plan.has_output_on(place), part + "the output head"},
                     {plan.sizes.drafter && plan.output == place, "the drafter"}})) +
           row("state", contents.state, "of those layers") +
           row("work", contents.work, fmt::format("for batches of {}", counted(plan.limits.batch_tokens, "token"))) +
           row("experts", contents.experts,
               list({{!whole.empty(), "all of layers " + format_intervals(whole)},
                     {!partial.empty(), "some of layers " + format_intervals(partial)},
                     {plan.sizes.drafter && plan.of_drafter().experts_on(place) > 0, "the drafter's"}})) +
           row("cache", contents.cache, pool_uses(plan, place));
}

std::string reasons(const Plan& plan, const PlanInputs& inputs) {
    std::string text = inputs.options.rules.empty() ? "" : "Your flags and rules come first.\n";
    if (std::ranges::none_of(plan.gpus, &Plan::Memory::in_use)) {
        text += fmt::format("The CPU runs everything: {}.\n", why_no_gpu(plan, inputs.machine));
    } else if (plan.experts_on(on_cpu) == 0 && plan.layers_on(on_cpu) == 0) {
        text += "The whole model fits in VRAM.\n";
    } else {
        text += "The planner gives VRAM to dense weights and state first: a token reads all of those";
        const ModelSizes::Layer& layer = plan.sizes.layers.back();
        text += layer.experts > 0 ? fmt::format(", but only {} of {} experts.\n", layer.experts_used, layer.experts)
                                  : ".\n";
    }
    if (plan.overlap.gpus > 1) {
        text += "The GPUs work on different batches of a long prompt at once.\n";
    }
    return text + (plan.nodes.size() > 1 ? "What is in RAM is sliced over the nodes, and each reads its own.\n" : "");
}

double speed_at_full_context(const Plan& plan, const Machine& machine) {
    return 1 / predict(plan, machine, 1, plan.limits.context - 1).total();
}

double seconds_to_read_context(const Plan& plan, const Machine& machine) {
    return predict(plan, machine, plan.limits.context, 0).total();
}

std::string duration(double seconds) {
    constexpr double minute = 60;
    constexpr double hour = 3600;
    return seconds < 2 * minute ? fmt::format("{:.1f} s", seconds)
           : seconds < 2 * hour ? fmt::format("{:.1f} minutes", seconds / minute)
                                : fmt::format("{:.1f} hours", seconds / hour);
}

std::string predictions(const Plan& plan, const Machine& machine) {
    return fmt::format(
        "Predicted    prompt {:.0f} tokens/s, for one of {} tokens; {} to read the full context\n"
        "             decode {:.1f} tokens/s, and {:.1f} with the context full\n",
        predict_prompt_speed(plan, machine), rated_prompt_tokens(plan),
        duration(seconds_to_read_context(plan, machine)), predict_decode_speed(plan, machine),
        speed_at_full_context(plan, machine));
}

std::string drafts(const Plan& plan, const PlanInputs& inputs) {
    if (plan.limits.draft_tokens == 0) {
        return "";
    }
    if (!plan.sizes.drafter) {
        return fmt::format("Drafts       by n-gram lookup; a copied passage decodes {:.1f} times as fast\n",
                           predict_draft_gain(plan, 1));
    }
    return fmt::format("Drafts       by {}{}; decoding gains {:.2f} times if {:.0f} % of them pass\n",
                       inputs.description->drafter->is_mtp_head() ? "the MTP head" : "the draft model",
                       plan.drafting.looks_up ? " and n-gram lookup" : "", predict_draft_gain(plan, usual_acceptance),
                       100 * usual_acceptance);
}

/// A line for each device with rates from one source.
std::vector<std::string> rates_from(const PlanBasis& basis, Rate::Source source) {
    std::vector<std::string> lines;
    std::string_view device;
    for (const Rate& rate : basis.rates) {
        if (rate.source != source) {
            continue;
        }
        const bool is_first = std::exchange(device, rate.device) != rate.device;
        (is_first ? lines.emplace_back(rate.device + ":") : lines.back() += ",") +=
            fmt::format(" {:.{}f} {}", rate.billions, rate.billions < 10 ? 1 : 0, rate.unit);
    }
    return lines;
}

std::vector<std::string> assumptions(const PlanBasis& basis) {
    std::vector<std::string> lines = rates_from(basis, Rate::Source::assumed);
    lines.insert(lines.end(), basis.assumptions.begin(), basis.assumptions.end());
    return lines;
}

std::string grounds(const PlanBasis& basis) {
    const auto entry = [](std::string_view label, const std::vector<std::string>& lines) {
        return lines.empty() ? "" : fmt::format("{:<13}{}\n", label, fmt::join(lines, "\n             "));
    };
    return entry("Measured", rates_from(basis, Rate::Source::measured)) +
           entry("Given", rates_from(basis, Rate::Source::given)) + entry("Assumed", assumptions(basis));
}

Json rates_as_json(const PlanBasis& basis) {
    constexpr std::string_view sources[] = {"measured", "given", "assumed"};
    Json result = Json::array();
    for (const Rate& rate : basis.rates) {
        result.push_back({{"device", rate.device},
                          {"name", rate.name},
                          {"value", rate.billions},
                          {"unit", rate.unit},
                          {"source", sources[static_cast<int>(rate.source)]}});
    }
    return result;
}

Json memory_as_json(Json result, const Plan::Memory& memory) {
    result.update({{"budget_bytes", memory.budget_bytes},
                   {"planned_bytes", memory.contents.total()},
                   {"dense_bytes", memory.contents.dense},
                   {"state_bytes", memory.contents.state},
                   {"work_bytes", memory.contents.work},
                   {"expert_bytes", memory.contents.experts},
                   {"cache_bytes", memory.contents.cache}});
    return result;
}

}  // namespace

std::vector<std::string> cautions(const Plan& plan, const Machine& machine) {
    std::vector<std::string> lines;
    const auto warning = [](const std::string& text) { return "warning: " + text; };
    std::ranges::transform(machine.warnings, std::back_inserter(lines), warning);
    std::ranges::transform(plan.warnings, std::back_inserter(lines), warning);
    std::ranges::transform(plan.notes, std::back_inserter(lines),
                           [](const std::string& text) { return "note: " + text; });
    return lines;
}

std::vector<std::string> summarise(const Plan& plan, const Machine& machine) {
    std::vector<std::string> lines = cautions(plan, machine);
    int all_experts = 0;
    for (const ModelSizes::Layer& layer : plan.sizes.layers) {
        all_experts += layer.experts;
    }
    for (int place = 0; place < std::ssize(plan.gpus); ++place) {
        if (const Plan::Memory& memory = plan.gpus[place]; memory.in_use()) {
            lines.push_back(fmt::format(
                "GPU {} ({}): {} of {}, for {}{}{} of {} layers and {} of {} experts{}", machine.gpus[place].device,
                machine.gpus[place].name, format_bytes(memory.contents.total()), format_bytes(memory.budget_bytes),
                plan.shards.empty() ? "" : "shards of ", plan.has_output_on(place) ? "the output head, " : "",
                plan.layers_on(place), plan.layers.size(), plan.experts_on(place), all_experts,
                plan.cached_share(place) > 0
                    ? fmt::format(", with {:.0f} % of the rest cached", 100 * plan.cached_share(place))
                    : ""));
        }
    }
    if (std::ranges::none_of(plan.gpus, &Plan::Memory::in_use)) {
        lines.push_back("Running on the CPU alone: " + why_no_gpu(plan, machine));
    }
    lines.push_back(fmt::format("CPU: {} on {}, {} of RAM for a context of {} tokens",
                                counted(plan.threads(), "thread"), counted(plan.nodes.size(), "node"),
                                format_bytes(plan.ram.contents.total()), plan.limits.context));
    return lines;
}

std::string report(const Plan& plan, const PlanInputs& inputs, const PlanBasis& basis) {
    const Machine& machine = inputs.machine;
    std::string text = fmt::format("A context of {} tokens{}, for {}.\n\n{}\n", plan.limits.context,
                                   inputs.options.context ? "" : " (change it with -c)",
                                   counted(plan.limits.sequences, "sequence"), bars(plan, machine));
    for (int place = 0; place < std::ssize(plan.gpus); ++place) {
        if (plan.gpus[place].in_use()) {
            text +=
                fmt::format("GPU {}\n{}", machine.gpus[place].device, holdings(plan, place, plan.gpus[place].contents));
        }
    }
    return text + fmt::format("RAM\n{}\n{}\n{}{}Bottleneck   {}\nBest change  {}\n\n{}",
                              holdings(plan, on_cpu, plan.ram.contents), reasons(plan, inputs),
                              predictions(plan, machine) + drafts(plan, inputs), hit_rates(plan, machine),
                              bottleneck(plan, machine),
                              with_flags(best_change(plan, inputs.model, machine, inputs.options)), grounds(basis));
}

std::string report_as_json(const Plan& plan, const PlanInputs& inputs, const PlanBasis& basis) {
    const Machine& machine = inputs.machine;
    Json result = {{"context", plan.limits.context},
                   {"sequences", plan.limits.sequences},
                   {"batch_tokens", plan.limits.batch_tokens},
                   {"cache_type_k", name_of(plan.limits.cache_types.keys)},
                   {"cache_type_v", name_of(plan.limits.cache_types.values)},
                   {"gpus", Json::array()}};
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        const Machine::Gpu& gpu = machine.gpus[place];
        result["gpus"].push_back(memory_as_json({{"device", gpu.device}, {"name", gpu.name}}, plan.gpus[place]));
        result["gpus"].back().update(
            {{"staging_bytes", plan.gpus[place].pool.staging_bytes},
             {"uploads_per_token", plan.gpus[place].pool.uploads_a_token},
             {"hit_rate", plan.gpus[place].hit_rate.value_or(plan.cached_share(static_cast<int>(place)))}});
    }
    for (size_t index = 0; index < plan.nodes.size(); ++index) {
        const CpuNode& node = plan.nodes[index];
        result["nodes"].push_back(memory_as_json(
            {{"os_index", node.os_index}, {"threads", node.threads}, {"bound", node.bound}}, plan.node_memory[index]));
    }
    result["ram"] = memory_as_json(Json::object(), plan.ram);
    for (const LayerPlace& layer : plan.layers) {
        result["layers"].push_back({{"dense", device_name(machine, layer.dense)},
                                    {"gpu_experts", format_intervals(layer.gpu_experts)},
                                    {"first_cached", format_intervals(layer.first_cached)}});
    }
    result["output"] = device_name(machine, plan.output);
    result["tensor_parallel"] = Json::array();
    for (const int place : plan.shards) {
        result["tensor_parallel"].push_back(machine.gpus[place].device);
    }
    const bool has_drafter = plan.sizes.drafter != nullptr;
    result["drafts"] = {
        {"max_tokens", plan.limits.draft_tokens},
        {"lookup", plan.limits.draft_tokens > 0 && plan.drafting.looks_up},
        {"drafter", !has_drafter ? Json() : Json(inputs.description->drafter->is_mtp_head() ? "mtp" : "model")}};
    result["predicted"] = {{"prompt_tokens_per_second", predict_prompt_speed(plan, machine)},
                           {"prompt_tokens", rated_prompt_tokens(plan)},
                           {"seconds_to_read_full_context", seconds_to_read_context(plan, machine)},
                           {"decode_tokens_per_second", predict_decode_speed(plan, machine)},
                           {"decode_tokens_per_second_at_full_context", speed_at_full_context(plan, machine)},
                           {"bottleneck", bottleneck(plan, machine)},
                           {"best_change", with_flags(best_change(plan, inputs.model, machine, inputs.options))}};
    result["rates"] = rates_as_json(basis);
    result["assumed"] = assumptions(basis);
    return result.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace moe::program
