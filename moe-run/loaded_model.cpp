#include "moe-run/loaded_model.h"

#include <algorithm>

#include "gpu/gpu.h"
#include "libmoe/model/footprint.h"
#include "moe-run/card_check.h"
#include "moe-run/commands/plan_report.h"
#include "moe-run/rate_cache.h"
#include "moe-run/terminal/terminal.h"
#include "placement/bottlenecks.h"

namespace moe::program {

void announce(const Plan& plan, PlanInputs inputs) {
    Machine& machine = inputs.machine;
    std::ranges::for_each(summarise(plan, machine), note);
    const std::optional<Plan> loose = loose_plan(plan, inputs.model, machine, inputs.options);
    if (!loose) {
        return;
    }
    learn_cpu_rates(machine, false);
    learn_gpu_rates(machine, false);
    const double speed = predict_decode_speed(plan, machine);
    if (const double best = predict_decode_speed(*loose, machine); best > worthwhile_gain * speed) {
        note(fmt::format(
            "note: this placement is predicted to decode {:.1f} tokens/s, and the planner's own {:.1f}:\n  {}", speed,
            best, inputs.loose_command));
    }
}

LoadedModel::LoadedModel(const Description& model, const Machine& machine, Plan plan, RunLogs* logs)
    : plan_(std::move(plan)), logs_(logs) {
    const Stopwatch stopwatch;
    processor_.emplace(plan_.nodes);
    std::vector<Backend*> backends(plan_.gpus.size());
    for (size_t place = 0; place < backends.size(); ++place) {
        if (plan_.gpus[place].in_use()) {
            const VariantChoice choice = check_gpu_once(machine.gpus[place], model, plan_).choice;
            std::unique_ptr<Accelerator> gpu =
                gpu::open_backend(machine.gpus[place].device, workload_of(model, plan_.limits));
            gpu->use_variants(choice);
            backends[place] = gpus_.emplace_back(std::move(gpu)).get();
        }
    }
    processor_->workers.pin_caller();  // Not sooner: the driver's threads would inherit the one core.
    RunOptions options = logs == nullptr ? RunOptions() : logs->run_options();
    options.progress = progress_bar();
    options.warn = [](std::string_view text) { note(fmt::format("warning: {}", text)); };
    decoder_.emplace(model, plan_, *processor_, backends, options);
    flush_logs();
    batch_.reserve(plan_.limits.batch_tokens);
    logits_.resize(model.vocabulary);
    note(fmt::format("Loaded in {:.1f} s, with {} kernels{}", stopwatch.seconds(), processor_->kernels.name,
                     decoder_->uses_graphs() ? " and CUDA graphs" : ""));
    if (machine.has_numa) {
        report_locality();
    }
}

void LoadedModel::flush_logs() const {
    if (logs_ != nullptr) {
        logs_->flush();
    }
}

void LoadedModel::report_locality() const {
    if (processor_->workers.binding_was_refused()) {
        note(
            "note: the system refuses to bind memory, so each node's threads touched theirs first. In Docker, "
            "--cap-add SYS_NICE allows it");
    }
    if (const auto [sampled, local] = decoder_->sample_expert_pages(); sampled > 0) {
        note(fmt::format("NUMA: {:.1f} % of {} sampled pages of experts are on their planned node",
                         100.0 * local / sampled, sampled));
    }
}

LoadedModel::~LoadedModel() = default;

void LoadedModel::feed(std::span<const Token> tokens) {
    while (!tokens.empty() && !interrupted()) {
        batch_.clear();
        for (int position = decoder_->length(0); !tokens.empty() && std::ssize(batch_) < plan_.limits.batch_tokens;
             ++position) {
            batch_.push_back({0, position, tokens.front(), tokens.size() == 1});
            tokens = tokens.subspan(1);
        }
        decoder_->decode(batch_, logits_);
        flush_logs();
    }
}

}  // namespace moe::program
