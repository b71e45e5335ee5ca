#include "libmoe/hardware/gpus.h"
#include "moe-run/commands/plan_report.h"
#include "moe-run/files/output_file.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"
#include "placement/placement_file.h"

namespace moe::program {

void run(const PlanCommand& options) {
    if (options.output_file) {
        refuse_to_overwrite(options.model.path, *options.output_file);
        refuse_to_overwrite(options.placement.routes_file.value_or(""), *options.output_file);
        refuse_to_overwrite(options.placement.drafts->model.path, *options.output_file);
        check_output(*options.output_file, placement_kind);
    }
    const GgufFile file = hub::open_header(options.model, hub_options());
    const Description description = describe(file);
    PlacementOptions placement = options.placement;
    placement.drafts->needs_weights = false;
    PlanInputs inputs = gather_inputs(file, description, placement, options.machine);
    examine_all_gpus(inputs.machine);
    inputs.examine_gpus();
    Plan plan = make_plan(inputs.model, inputs.machine, inputs.options);
    if (options.remeasure) {
        measurements().distrust_rates();
        measurements().forget_checks();
    }
    if (!options.machine.has_own_gpus()) {
        inputs.learn_decode_times(plan, measurements());
    }
    const PlanBasis basis = find_rates(inputs.machine, options.machine);
    if (!inputs.options.reproducible || options.machine.has_own_gpus()) {
        plan = make_plan(inputs.model, inputs.machine, inputs.options);
    }
    inputs.replay_routes(plan);
    if (options.output_file) {
        const std::string title = "For " + file.parts().front().path().filename().string();
        write_text(*options.output_file, write_placement(plan, inputs.machine, title), placement_kind);
    }
    std::ranges::for_each(cautions(plan, inputs.machine), note);
    print(options.json ? report_as_json(plan, inputs, basis) : report(plan, inputs, basis));
}

}  // namespace moe::program
