#include "moe-run/problem.h"

#include "libmoe/hardware/gpus.h"
#include "libmoe/model/footprint.h"
#include "libmoe/model/forecast.h"
#include "moe-run/card_check.h"
#include "moe-run/commands/plan_basis.h"
#include "moe-run/files/input.h"
#include "moe-run/rate_cache.h"
#include "moe-run/terminal/terminal.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

/// Read once, before this thread is pinned to one core and could see no others.
const Machine& machine_at_start() {
    static const Machine machine = this_machine();
    return machine;
}

Machine machine_for(const PlacementOptions& options, const MachineOptions& described) {
    Machine machine = described_machine(described, machine_at_start());
    if (described.has_own_gpus()) {
        return machine;
    }
    if (options.layers.gpu_layers == 0 && options.layers.overrides.empty() && !options.file) {
        machine.why_no_gpu = "-ngl is 0";
    } else if (options.plan_options.devices && options.plan_options.devices->empty()) {
        machine.why_no_gpu = "-dev is none";
    } else {
        add_real_gpus(machine);
    }
    return machine;
}

PlanOptions wishes_of(const GgufFile& file, const Description& model, const PlacementOptions& options) {
    PlanOptions plan_options = options.plan_options;
    std::vector<TensorSize> tensors;
    for (const TensorInfo& tensor : file.tensors()) {
        tensors.push_back({tensor.name, tensor.size_bytes, static_cast<int>(tensor.shape.back())});
    }
    const FlagRules flags = rules_of_flags(options.layers, static_cast<int>(model.layers.size()), tensors);
    plan_options.rules = flags.rules;
    plan_options.first_split_layer = flags.first_gpu_layer;
    if (options.file) {
        const PlanOptions stored = read_placement(read_text(*options.file), *options.file);
        for (const auto setting : {&PlanOptions::context, &PlanOptions::sequences, &PlanOptions::batch_tokens}) {
            plan_options.*setting = plan_options.*setting ? plan_options.*setting : stored.*setting;
        }
        if (!plan_options.threads) {
            plan_options.threads = stored.threads;
            plan_options.threads_per_node = stored.threads_per_node;
        }
        plan_options.rules.insert(plan_options.rules.end(), stored.rules.begin(), stored.rules.end());
        for (const auto setting : {&PlanOptions::key_type, &PlanOptions::value_type}) {
            plan_options.*setting = plan_options.*setting ? plan_options.*setting : stored.*setting;
        }
        plan_options.preloads = stored.preloads;
        plan_options.gpus = stored.gpus;
        plan_options.nodes = stored.nodes;
        plan_options.cpu_origin = stored.cpu_origin;
    }
    if (const int64_t advised = file.metadata().integer("moe.context", 0); advised > 0 && !plan_options.context) {
        plan_options.context = static_cast<int>(std::min<int64_t>(advised, model.trained_context));
    }
    std::ranges::for_each(flags.notes, note);
    return plan_options;
}

}  // namespace

Machine this_machine_with_gpus() {
    Machine machine = machine_at_start();
    add_real_gpus(machine);
    examine_all_gpus(machine);
    return machine;
}

void PlanInputs::examine_gpus() {
    examine_planned_gpus(model, machine, plan_options);
    // As in llama.cpp, a choice among GPUs means nothing where there are none.
    if (machine.gpus.empty()) {
        plan_options.devices.reset();
    }
}

void PlanInputs::learn_decode_times(const Plan& plan) {
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            machine.gpus[place].decode_times = check_gpu_once(machine.gpus[place], *description, plan).times;
        }
    }
}

Plan PlanInputs::solve() {
    examine_gpus();
    Plan plan = make_plan(model, machine, plan_options);
    if (depends_on_rates(plan, plan_options)) {
        learn_decode_times(plan);
        learn_cpu_rates(machine, false);
        for (size_t place = 0; place < plan.gpus.size(); ++place) {
            if (plan.gpus[place].in_use()) {
                learn_gpu_rates(machine, place, false);
            }
        }
        examine_gpus();
        plan = make_plan(model, machine, plan_options);
    }
    replay_routes(plan);
    return plan;
}

PlanInputs gather_inputs(const GgufFile& file, const Description& model, const PlacementOptions& options,
                         const MachineOptions& described) {
    PlanInputs inputs = {sizer_of(model, gpu::scratch_bytes), machine_for(options, described),
                         wishes_of(file, model, options), options.loose_command, &model};
    if (const std::optional<std::string>& name = options.routes_file) {
        const auto routes = std::make_shared<const RecordedRoutes>(read_routes(read_text(*name), *name));
        std::ranges::for_each(routes->notes, [](const std::string& text) { note("note: " + text); });
        const auto sample = std::make_shared<const RecordedRoutes>(sample_of(*routes, 1, 256));
        inputs.model.apply_routes = [sample, name](Plan& plan) { apply_routes(plan, *sample, *name); };
        inputs.replay_routes = [routes, name](Plan& plan) { apply_routes(plan, *routes, *name); };
    }
    return inputs;
}

}  // namespace moe::program
