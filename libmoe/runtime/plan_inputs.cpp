#include "libmoe/runtime/plan_inputs.h"

#include "core/error.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/model/footprint.h"
#include "libmoe/model/forecast.h"
#include "libmoe/model/shapes.h"

namespace moe {

void PlanInputs::use_routes(RecordedRoutes routes, const std::string& name) {
    const auto all = std::make_shared<const RecordedRoutes>(std::move(routes));
    const auto sample = std::make_shared<const RecordedRoutes>(sample_of(*all, 1, 256));
    model.apply_routes = [sample, name](Plan& plan) { apply_routes(plan, *sample, name); };
    replay_routes = [all, name](Plan& plan) { apply_routes(plan, *all, name); };
}

void PlanInputs::use_drafts(const GgufFile& file, DraftWishes wishes, std::shared_ptr<const GgufFile> named,
                            const Warn& warn) {
    using Head = DraftWishes::Head;
    draft_file = std::move(named);
    if (wishes.head == Head::wanted && !draft_file && !has_mtp_head(file)) {
        if (const auto path = mtp_file_beside(file)) {
            draft_file = std::make_shared<const GgufFile>(*path);
        } else {
            warn("the model's file has no MTP head, and no other file is named, so n-gram lookup stands in for it");
            wishes = {wishes.max_tokens, true, Head::unwanted};
        }
    }
    Description drafted = *description;
    if (draft_file) {
        drafted.drafter = std::make_shared<const Description>(describe_drafter(*draft_file, file, drafted, wishes));
    } else if (wishes.head != Head::unwanted && has_mtp_head(file)) {
        try {
            drafted.drafter = std::make_shared<const Description>(describe_mtp_head(file, drafted));
        } catch (const Error& error) {
            if (wishes.head == Head::wanted) {
                throw;
            }
            warn(fmt::format("the model's MTP head is left out: {}", error.what()));
        }
    }
    options.drafts = {wishes.looks_up || drafted.drafter ? wishes.max_tokens : 0, wishes.looks_up,
                      draft_file || wishes.head == Head::wanted};
    with_drafter = std::make_shared<const Description>(std::move(drafted));
    description = with_drafter.get();
    const ModelSizer sizer = sizer_of(*description, gpu::scratch_bytes);
    model.sizes = sizer.sizes;
    model.sizes_with_drafter = sizer.sizes_with_drafter;
}

void PlanInputs::examine_gpus() {
    examine_planned_gpus(model, machine, options);
    // As in llama.cpp, a choice among GPUs means nothing where there are none.
    if (machine.gpus.empty()) {
        options.devices.reset();
    }
}

void PlanInputs::learn_decode_times(const Plan& plan, Measurements& measurements) {
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            machine.gpus[place].decode_times =
                measurements.check_gpu(machine, plan, place, shapes_on(*description, plan, static_cast<int>(place)))
                    .times;
        }
    }
}

Plan PlanInputs::solve(Measurements& measurements) {
    examine_gpus();
    Plan plan = make_plan(model, machine, options);
    if (depends_on_rates(plan, options)) {
        learn_decode_times(plan, measurements);
        measurements.learn_cpu_rates(machine);
        for (size_t place = 0; place < plan.gpus.size(); ++place) {
            if (plan.gpus[place].in_use()) {
                measurements.learn_gpu_rates(machine, place);
            }
        }
        examine_gpus();
        plan = make_plan(model, machine, options);
    }
    replay_routes(plan);
    return plan;
}

PlanInputs inputs_for(const GgufFile& file, const Description& model, Machine machine, PlanOptions options) {
    if (const int64_t advised = file.metadata().integer("moe.context", 0); advised > 0 && !options.context) {
        options.context = static_cast<int>(std::min<int64_t>(advised, model.trained_context));
    }
    return {sizer_of(model, gpu::scratch_bytes), std::move(machine), std::move(options), &model};
}

PlanOptions with_placement_file(PlanOptions given, const PlanOptions& stored) {
    for (const auto setting : {&PlanOptions::context, &PlanOptions::sequences, &PlanOptions::batch_tokens}) {
        given.*setting = given.*setting ? given.*setting : stored.*setting;
    }
    for (const auto setting : {&PlanOptions::key_type, &PlanOptions::value_type}) {
        given.*setting = given.*setting ? given.*setting : stored.*setting;
    }
    if (!given.threads) {
        given.threads = stored.threads;
        given.threads_per_node = stored.threads_per_node;
    }
    if (given.split_mode == SplitMode::automatic && !given.devices && given.split.empty()) {
        given.split_mode = stored.split_mode;
        given.devices = stored.devices;
    }
    given.rules.insert(given.rules.end(), stored.rules.begin(), stored.rules.end());
    given.preloads = stored.preloads;
    given.gpus = stored.gpus;
    given.nodes = stored.nodes;
    given.cpu_origin = stored.cpu_origin;
    return given;
}

}  // namespace moe
