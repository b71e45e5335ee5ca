#include <cmath>

#include "libmoe/model/hardware.h"
#include "moe-run/card_check.h"
#include "moe-run/files.h"
#include "moe-run/plan_report.h"
#include "moe-run/rate_cache.h"
#include "moe-run/terminal.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

void set_rate(double& rate, std::optional<float> billions, std::string_view flag) {
    if (billions && !(*billions > 0 && std::isfinite(*billions))) {
        throw bad_input("{} is {}; expected a number above 0", flag, *billions);
    }
    rate = billions ? *billions * 1e9 : rate;
}

/// Those of this machine are measured, and those of another assumed, unless a flag gives them.
void find_rates(Machine& machine, const PlanOptions& options) {
    const MachineOptions& described = options.machine;
    if (!described.topology) {
        learn_cpu_rates(machine, options.remeasure);
    }
    if (!described.has_own_gpus()) {
        learn_gpu_rates(machine, options.remeasure);
    }
    set_rate(machine.rates.node_read, described.ram_rate, "--ram-rate");
    set_rate(machine.rates.core_multiplies, described.core_rate, "--core-rate");
    for (Machine::Gpu& gpu : machine.gpus) {
        set_rate(gpu.rates.read, described.vram_rate, "--vram-rate");
        set_rate(gpu.rates.multiplies, described.gpu_rate, "--gpu-rate");
        set_rate(gpu.rates.link, described.pcie_rate, "--pcie-rate");
        set_rate(gpu.rates.far_link, described.pcie_rate, "--pcie-rate");
    }
}

}  // namespace

void run(const PlanOptions& options) {
    const GgufFile file = open_header(options.model);
    const Description description = describe(file);
    Problem problem = pose_problem(file, description, options.placement, options.machine);
    examine_all_gpus(problem.machine);
    problem.examine_gpus();
    Plan plan = make_plan(problem.model, problem.machine, problem.wishes);
    if (options.remeasure) {
        forget_checked_cards();
    }
    if (!options.machine.has_own_gpus()) {
        problem.learn_decode_times(plan);
    }
    find_rates(problem.machine, options);
    if (!problem.wishes.reproducible) {
        plan = make_plan(problem.model, problem.machine, problem.wishes);
    }
    if (options.output_file) {
        refuse_to_overwrite(file, *options.output_file);
        refuse_to_overwrite(options.placement.routes_file.value_or(""), *options.output_file);
        write_text(*options.output_file,
                   write_placement(plan, problem.machine, "For " + file.parts().front().path().filename().string()));
    }
    std::ranges::for_each(cautions(plan, problem.machine), note);
    print(options.json ? report_as_json(plan, problem) : report(plan, problem));
}

}  // namespace moe::program
