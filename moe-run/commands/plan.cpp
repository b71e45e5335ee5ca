#include "libmoe/hardware/gpus.h"
#include "moe-run/card_check.h"
#include "moe-run/commands/plan_report.h"
#include "moe-run/files/output_file.h"
#include "moe-run/terminal/terminal.h"
#include "placement/placement_file.h"

namespace moe::program {

void run(const PlanOptions& options) {
    if (options.output_file) {
        refuse_to_overwrite(options.model.path, *options.output_file);
        refuse_to_overwrite(options.placement.routes_file.value_or(""), *options.output_file);
        check_output(*options.output_file, placement_kind);
    }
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
    const PlanBasis basis = find_rates(problem.machine, options.machine, options.remeasure);
    if (!problem.wishes.reproducible || options.machine.has_own_gpus()) {
        plan = make_plan(problem.model, problem.machine, problem.wishes);
    }
    problem.replay_routes(plan);
    if (options.output_file) {
        const std::string title = "For " + file.parts().front().path().filename().string();
        write_text(*options.output_file, write_placement(plan, problem.machine, title), placement_kind);
    }
    std::ranges::for_each(cautions(plan, problem.machine), note);
    print(options.json ? report_as_json(plan, problem, basis) : report(plan, problem, basis));
}

}  // namespace moe::program
