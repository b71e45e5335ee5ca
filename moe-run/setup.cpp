#include "moe-run/setup.h"

#include "libmoe/hardware/gpus.h"
#include "libmoe/text/builtin_templates.h"
#include "libmoe/text/model_defaults.h"
#include "moe-run/commands/plan_basis.h"
#include "moe-run/commands/plan_report.h"
#include "moe-run/files/input.h"
#include "moe-run/terminal/terminal.h"
#include "placement/bottlenecks.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

void warn(std::string_view text) {
    note(fmt::format("warning: {}", text));
}

/// Read once, before this thread is pinned to one core and could see no others.
const Machine& machine_at_start() {
    static const Machine machine = this_machine();
    return machine;
}

Machine machine_for(const PlacementOptions& options, const MachineOptions& described, const Machine& real) {
    Machine machine = described_machine(described, real);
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

PlanOptions plan_options_of(const GgufFile& file, const Description& model, const PlacementOptions& placement) {
    std::vector<TensorSize> tensors;
    for (const TensorInfo& tensor : file.tensors()) {
        tensors.push_back({tensor.name, tensor.size_bytes, static_cast<int>(tensor.shape.back())});
    }
    const FlagRules flags = rules_of_flags(placement.layers, static_cast<int>(model.layers.size()), tensors);
    PlanOptions options = placement.plan_options;
    options.rules = flags.rules;
    options.first_split_layer = flags.first_gpu_layer;
    if (placement.file) {
        options = with_placement_file(options, read_placement(read_text(*placement.file), *placement.file));
    }
    std::ranges::for_each(flags.notes, note);
    return options;
}

std::shared_ptr<const GgufFile> open_drafter(const DraftFlags& drafts) {
    const bool is_named = !drafts.model.path.empty() || !drafts.model.hub_name.empty();
    if (!is_named || !drafts.wishes.takes_file || drafts.wishes.max_tokens == 0) {
        return nullptr;
    }
    return std::make_shared<const GgufFile>(
        (drafts.needs_weights ? hub::open_model : hub::open_header)(drafts.model, hub_options()));
}

/// By llama.cpp's name for it. A template of another family would spell tokens that the model lacks.
std::string_view builtin_named(const std::string& name, const BuiltinTemplate& builtin) {
    constexpr std::pair<std::string_view, std::string_view> families[] = {{"chatml", "ChatML"},
                                                                          {"llama3", "Llama 3"},
                                                                          {"granite", "Granite"},
                                                                          {"gpt-oss", "Harmony"},
                                                                          {"chatglm4", "GLM"}};
    if (std::ranges::count(families, std::pair<std::string_view, std::string_view>(name, builtin.name)) == 0) {
        throw bad_input(
            "--chat-template {:.40} is not supported for this model; leave it out to use the model's own, "
            "or use --chat-template-file",
            name);
    }
    return builtin.source;
}

void report_locality(LoadedModel& model) {
    if (model.processor().workers.binding_was_refused()) {
        note(
            "note: the system refuses to bind memory, so each node's threads touched theirs first. In Docker, "
            "--cap-add SYS_NICE allows it");
    }
    if (const auto [sampled, local] = model.decoder().sample_expert_pages(); sampled > 0) {
        note(fmt::format("NUMA: {:.1f} % of {} sampled pages of experts are on their planned node",
                         100.0 * local / sampled, sampled));
    }
}

}  // namespace

hub::Options hub_options() {
    hub::Options options = hub::Options::from_environment();
    options.progress = progress_bar();
    options.note = note;
    return options;
}

StoredMeasurements& measurements() {
    static StoredMeasurements stored(hub::Options::from_environment().cache, warn, progress_bar());
    return stored;
}

Machine this_machine_with_gpus() {
    Machine machine = machine_at_start();
    add_real_gpus(machine);
    examine_all_gpus(machine);
    return machine;
}

PlanInputs gather_inputs(const GgufFile& file, const Description& model, const PlacementOptions& placement,
                         const MachineOptions& described, const std::optional<Machine>& real) {
    Machine machine = machine_for(placement, described, real ? *real : machine_at_start());
    PlanInputs inputs = inputs_for(file, model, std::move(machine), plan_options_of(file, model, placement));
    if (const std::optional<std::string>& name = placement.routes_file) {
        RecordedRoutes routes = read_routes(read_text(*name), *name);
        std::ranges::for_each(routes.notes, [](const std::string& text) { note("note: " + text); });
        inputs.use_routes(std::move(routes), *name);
    }
    if (const std::optional<DraftFlags>& drafts = placement.drafts) {
        inputs.use_drafts(file, drafts->wishes, open_drafter(*drafts), warn);
    }
    return inputs;
}

AssistantOptions assistant_options(const AnswerOptions& answers, const Metadata& metadata, bool chats) {
    AssistantOptions options = answers;
    if (answers.system_prompt_file) {
        std::string& text = options.system_prompt.emplace(read_text(*answers.system_prompt_file));
        for (const char line_end : {'\n', '\r'}) {
            text.resize(text.size() - (text.ends_with(line_end) ? 1 : 0));
        }
    }
    if (answers.schema_file) {
        options.schema = read_text(*answers.schema_file);
    }
    if (!chats) {
        return options;
    }
    const auto builtin = [&] { return builtin_template(metadata, Tokenizer(metadata)); };
    if (answers.template_file) {
        options.chat_template = read_text(*answers.template_file);
    } else if (const std::optional<std::string>& text = answers.template_text) {
        const bool is_jinja = text->find("{{") != std::string::npos || text->find("{%") != std::string::npos;
        options.chat_template = is_jinja ? std::string_view(*text) : builtin_named(*text, builtin());
    } else if (own_template(metadata).empty()) {
        note(fmt::format(
            "note: the model has no chat template, so a built-in one for {} stands in; --raw suits a base model",
            builtin().name));
    }
    return options;
}

void announce(const Plan& plan, PlanInputs inputs, const PlacementOptions& placement) {
    Machine& machine = inputs.machine;
    std::ranges::for_each(summarise(plan, machine), note);
    const std::optional<Plan> loose = loose_plan(plan, inputs.model, machine, inputs.options);
    if (!loose) {
        return;
    }
    measurements().learn_cpu_rates(machine);
    measurements().learn_gpu_rates(machine);
    const double speed = predict_decode_speed(plan, machine);
    if (const double best = predict_decode_speed(*loose, machine); best > worthwhile_gain * speed) {
        note(fmt::format(
            "note: this placement is predicted to decode {:.1f} tokens/s, and the planner's own {:.1f}:\n  {}", speed,
            best, placement.loose_command));
    }
}

std::unique_ptr<LoadedModel> load(const PlanInputs& inputs, const Plan& plan, RunLogs* logs) {
    return load(inputs, plan, logs == nullptr ? RunOptions() : logs->run_options());
}

std::unique_ptr<LoadedModel> load(const PlanInputs& inputs, const Plan& plan, RunOptions options) {
    const Stopwatch stopwatch;
    options.progress = [bar = progress_bar(), own = options.progress](auto activity, auto done, auto total) {
        bar(activity, done, total);
        if (own) {
            own(activity, done, total);
        }
    };
    options.warn = warn;
    auto model = std::make_unique<LoadedModel>(inputs, plan, measurements(), options, LoadedModel::Caller::pinned);
    note(fmt::format("Loaded in {:.2f} s, with {} kernels{}", stopwatch.seconds(), model->processor().kernels.name,
                     model->decoder().uses_graphs() ? " and CUDA graphs" : ""));
    if (inputs.machine.has_numa) {
        report_locality(*model);
    }
    return model;
}

}  // namespace moe::program
