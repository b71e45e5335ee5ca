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
    } else if (options.wishes.devices && options.wishes.devices->empty()) {
        machine.why_no_gpu = "-dev is none";
    } else {
        add_real_gpus(machine);
    }
    return machine;
}

Wishes wishes_of(const GgufFile& file, const Description& model, const PlacementOptions& options) {
    Wishes wishes = options.wishes;
    std::vector<TensorOutline> tensors;
    for (const TensorInfo& tensor : file.tensors()) {
        tensors.push_back({tensor.name, tensor.size_bytes, static_cast<int>(tensor.shape.back())});
    }
    const FlagRules flags = rules_of_flags(options.layers, static_cast<int>(model.layers.size()), tensors);
    wishes.rules = flags.rules;
    wishes.first_split_layer = flags.first_gpu_layer;
    if (options.file) {
        const Wishes stored = read_placement(read_text(*options.file), *options.file);
        for (const auto setting : {&Wishes::context, &Wishes::sequences, &Wishes::batch_tokens}) {
            wishes.*setting = wishes.*setting ? wishes.*setting : stored.*setting;
        }
        if (!wishes.threads) {
            wishes.threads = stored.threads;
            wishes.threads_per_node = stored.threads_per_node;
        }
        wishes.rules.insert(wishes.rules.end(), stored.rules.begin(), stored.rules.end());
        for (const auto setting : {&Wishes::key_type, &Wishes::value_type}) {
            wishes.*setting = wishes.*setting ? wishes.*setting : stored.*setting;
        }
        wishes.preloads = stored.preloads;
        wishes.gpus = stored.gpus;
        wishes.nodes = stored.nodes;
        wishes.cpu_origin = stored.cpu_origin;
    }
    if (const int64_t advised = file.metadata().integer("moe.context", 0); advised > 0 && !wishes.context) {
        wishes.context = static_cast<int>(std::min<int64_t>(advised, model.trained_context));
    }
    std::ranges::for_each(flags.notes, note);
    return wishes;
}

}  // namespace

Machine this_machine_with_gpus() {
    Machine machine = machine_at_start();
    add_real_gpus(machine);
    examine_all_gpus(machine);
    return machine;
}

void Problem::examine_gpus() {
    examine_planned_gpus(model, machine, wishes);
    // As in llama.cpp, a choice among GPUs means nothing where there are none.
    if (machine.gpus.empty()) {
        wishes.devices.reset();
    }
}

void Problem::learn_decode_times(const Plan& plan) {
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            machine.gpus[place].decode_times = check_card_once(machine.gpus[place], *description, plan).times;
        }
    }
}

Plan Problem::solve() {
    examine_gpus();
    Plan plan = make_plan(model, machine, wishes);
    if (depends_on_rates(plan, wishes)) {
        learn_decode_times(plan);
        learn_cpu_rates(machine, false);
        for (size_t place = 0; place < plan.gpus.size(); ++place) {
            if (plan.gpus[place].in_use()) {
                learn_gpu_rates(machine, place, false);
            }
        }
        examine_gpus();
        plan = make_plan(model, machine, wishes);
    }
    replay_routes(plan);
    return plan;
}

Problem pose_problem(const GgufFile& file, const Description& model, const PlacementOptions& options,
                     const MachineOptions& described) {
    Problem problem = {outline_of(model, gpu::scratch_bytes), machine_for(options, described),
                       wishes_of(file, model, options), options.loose_command, &model};
    if (const std::optional<std::string>& name = options.routes_file) {
        const auto routes = std::make_shared<const RecordedRoutes>(read_routes(read_text(*name), *name));
        std::ranges::for_each(routes->notes, [](const std::string& text) { note("note: " + text); });
        const auto sample = std::make_shared<const RecordedRoutes>(sample_of(*routes, 1, 256));
        problem.model.foresee = [sample, name](Plan& plan) { foresee(plan, *sample, *name); };
        problem.replay_routes = [routes, name](Plan& plan) { foresee(plan, *routes, *name); };
    }
    return problem;
}

}  // namespace moe::program
