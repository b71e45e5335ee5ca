#include "libmoe/api/planning.h"

#include "core/file.h"
#include "gpu/interop.h"
#include "libmoe/api/boundary.h"
#include "libmoe/hardware/gpus.h"
#include "placement/notation.h"
#include "placement/placement_file.h"

namespace moe::api {
namespace {

void add_described_gpus(Machine& machine, std::string_view list) {
    machine.why_no_gpu = "the machine is described without one";
    for (const std::string& item : list.empty() ? std::vector<std::string>() : split_list(list)) {
        const bool is_size = lower_case(item).ends_with('b');
        Machine::Gpu gpu = is_size ? unnamed_gpu() : gpu_named(item);
        gpu.free_bytes = is_size ? free_of_gpu(parse_size("gpus", item)) : gpu.free_bytes;
        gpu.device = static_cast<int>(machine.gpus.size());
        machine.gpus.push_back(gpu);
    }
}

PlanOptions wishes_of(const moe_wishes& given, const Machine& machine) {
    PlanOptions wishes = wishes_in_file(given.placement_file);
    const auto take = [](std::optional<int>& wish, int value, int most, std::string_view name) {
        wish = in_range(value, 0, most, name) > 0 ? value : wish;
    };
    take(wishes.context, given.context, max_context, "context");
    take(wishes.sequences, given.sequences, max_sequences, "sequences");
    take(wishes.batch_tokens, given.batch_tokens, max_batch_tokens, "batch_tokens");
    take(wishes.threads, given.threads, INT_MAX, "threads");
    if (given.threads > 0) {
        wishes.threads_per_node.reset();
    }
    if (given.key_type != nullptr) {
        wishes.key_type = cache_type_named("key_type", lower_case(given.key_type));
    }
    if (given.value_type != nullptr) {
        wishes.value_type = cache_type_named("value_type", lower_case(given.value_type));
    }
    for (const Machine::Gpu& gpu : machine.gpus) {
        if (given.vram_bytes > 0) {
            PlanOptions::Gpu& wish = wishes.gpus[gpu.device];
            wish.origin = "vram_bytes";
            wish.budget_bytes = given.vram_bytes == MOE_ALL_VRAM ? std::nullopt : std::optional(given.vram_bytes);
        }
    }
    wishes.reproducible = given.reproducible != 0;
    return wishes;
}

}  // namespace

PlanOptions wishes_in_file(const char* path) {
    if (path == nullptr) {
        return {};
    }
    const File file(path);
    if (file.size_bytes() > 64 * mebibyte) {
        throw bad_input("{} has {}, and so is no placement file", path, format_bytes(file.size_bytes()));
    }
    std::string text(file.size_bytes(), '\0');
    file.read(0, std::as_writable_bytes(std::span(text)));
    return read_placement(text, path);
}

void measure_gpu_rates(Machine& machine) {
    for (Machine::Gpu& gpu : machine.gpus) {
        if (bytes_to_measure(gpu) > 0) {
            gpu.rates = measure_gpu(machine, gpu);
        }
    }
}

moe_plan plan_for(const ModelSizer& model, const moe_machine& described, const moe_wishes& given, Rates rates,
                  const PlanReview& review) {
    const bool has_real_gpus = given.cpu_only == 0 && described.topology == nullptr && described.gpus == nullptr;
    const gpu::KeptDevice kept(has_real_gpus);
    Machine machine = described.topology != nullptr ? machine_of_topology(described.topology) : this_machine();
    if (has_real_gpus) {
        add_real_gpus(machine);
    } else if (given.cpu_only == 0) {
        add_described_gpus(machine, described.gpus != nullptr ? described.gpus : "");
    } else {
        machine.why_no_gpu = "cpu_only is set";
    }
    const PlanOptions wishes = wishes_of(given, machine);
    examine_planned_gpus(model, machine, wishes);
    Plan plan = make_plan(model, machine, wishes);
    if (review) {
        review(plan, machine);
    }
    if (described.topology == nullptr && (rates == Rates::always_measured || depends_on_rates(plan, wishes))) {
        machine.rates = measure_cpu_rates(machine);
        if (has_real_gpus) {
            measure_gpu_rates(machine);
        }
        if (!wishes.reproducible) {
            examine_planned_gpus(model, machine, wishes);
            plan = make_plan(model, machine, wishes);
        }
    }
    std::string text = write_placement(plan, machine, "Made by libmoe's planner");
    return {std::move(machine), std::move(plan), std::move(text)};
}

}  // namespace moe::api
