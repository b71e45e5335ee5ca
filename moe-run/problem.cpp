#include "moe-run/problem.h"

#include "libmoe/model/footprint.h"
#include "libmoe/model/forecast.h"
#include "libmoe/model/hardware.h"
#include "moe-run/card_check.h"
#include "moe-run/files.h"
#include "moe-run/rate_cache.h"
#include "moe-run/terminal.h"
#include "placement/notation.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

/// Read once, before this thread is pinned to one core and could see no others.
const Machine& machine_at_start() {
    static const Machine machine = this_machine();
    return machine;
}

void add_described_gpus(Machine& machine, const MachineOptions& described) {
    machine.why_no_gpu = "the machine is described without one; see --vram and --gpu";
    for (size_t index = 0; index < std::max(described.cards.size(), described.vram_sizes.size()); ++index) {
        Machine::Gpu card = index < described.cards.size() ? card_named(described.cards[index]) : unnamed_card();
        if (index < described.vram_sizes.size()) {
            card.free_bytes = free_of_card(parse_size("--vram", described.vram_sizes[index]));
        }
        card.device = static_cast<int>(machine.gpus.size());
        if (card.free_bytes > 0) {
            machine.gpus.push_back(card);
        }
    }
}

Machine machine_for(const PlacementOptions& options, const MachineOptions& described) {
    Machine machine = described.topology ? machine_of_topology(*described.topology) : machine_at_start();
    if (described.has_own_gpus()) {
        add_described_gpus(machine, described);
    } else if (options.layers.gpu_layers == 0 && options.layers.overrides.empty() && !options.file) {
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
    std::vector<std::string> names;
    std::ranges::transform(file.tensors(), std::back_inserter(names), &TensorInfo::name);
    const FlagRules flags = rules_of_flags(options.layers, static_cast<int>(model.layers.size()), names);
    wishes.rules = flags.rules;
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
    if (!depends_on_rates(plan, wishes)) {
        return plan;
    }
    learn_decode_times(plan);
    learn_cpu_rates(machine, false);
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            learn_gpu_rates(machine, place, false);
        }
    }
    examine_gpus();
    return make_plan(model, machine, wishes);
}

Problem pose_problem(const GgufFile& file, const Description& model, const PlacementOptions& options,
                     const MachineOptions& described) {
    Problem problem = {outline_of(model, gpu::scratch_bytes), machine_for(options, described),
                       wishes_of(file, model, options), options.loose_command, &model};
    if (const std::optional<std::string>& name = options.routes_file) {
        const auto routes = std::make_shared<const RecordedRoutes>(read_routes(read_text(*name), *name));
        problem.model.foresee = [routes, name](Plan& plan) { foresee(plan, *routes, *name); };
    }
    return problem;
}

void refuse_to_overwrite(const std::filesystem::path& input, const std::string& output) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(input, ignored) && std::filesystem::equivalent(input, output, ignored)) {
        throw bad_input("the output is {}, which is also an input", output);
    }
}

void refuse_to_overwrite(const GgufFile& file, const std::string& output) {
    for (const InputFile& part : file.parts()) {
        refuse_to_overwrite(part.path(), output);
    }
}

}  // namespace moe::program
