// Changes one setting at a time, measures, and keeps what is faster.
#include <fmt/format.h>

#include <cmath>

#include "core/units.h"
#include "moe-run/commands/speed.h"
#include "moe-run/files/output_file.h"
#include "moe-run/terminal/terminal.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

/// Less than this is as likely to be noise.
constexpr double least_gain = 1.03;
constexpr int measured_steps = 32;

struct Variation {
    std::string name;
    std::function<void(PlanOptions&)> apply;
};

/// The likeliest gains come first. What the user has fixed is left alone.
std::vector<Variation> list_variations(const Plan& plan, const PlanOptions& fixed, int prompt_size) {
    std::vector<Variation> variations;
    for (const int tokens : {2048, 1024, 4096, 8192, 512, 256}) {
        if (!fixed.batch_tokens && tokens <= prompt_size) {
            variations.push_back({fmt::format("-ub {}", tokens),
                                  [=](PlanOptions& plan_options) { plan_options.batch_tokens = tokens; }});
        }
    }
    const int nodes = static_cast<int>(plan.nodes.size());
    for (const int threads : {plan.threads() - nodes, plan.threads() * 3 / 4, plan.threads() / 2}) {
        if (!fixed.threads && !fixed.threads_per_node && threads > 0) {
            variations.push_back(
                {fmt::format("-t {}", threads), [=](PlanOptions& plan_options) { plan_options.threads = threads; }});
        }
    }
    if (const int first = plan.nodes[0].os_index; fixed.nodes.empty() && nodes > 1) {
        variations.push_back(
            {fmt::format("node {} alone", first), [=](PlanOptions& plan_options) { plan_options.nodes = {first}; }});
    }
    size_t max_bytes = 0;
    for (const Plan::Memory& gpu : plan.gpus) {
        max_bytes = std::max(max_bytes, gpu.contents.experts + gpu.pool.cache_bytes);
    }
    for (const size_t size_bytes : {max_bytes / 2, size_t{0}}) {
        if (!fixed.expert_cache_bytes && max_bytes > 0) {
            variations.push_back({format_bytes(size_bytes) + " of experts a GPU",
                                  [=](PlanOptions& plan_options) { plan_options.expert_cache_bytes = size_bytes; }});
        }
    }
    return variations;
}

/// A file that the user did not name is never replaced.
std::string unused_name() {
    std::string name = "placement.toml";
    std::error_code ignored;
    for (int number = 2; exists(std::filesystem::symlink_status(name, ignored)); ++number) {
        name = fmt::format("placement-{}.toml", number);
    }
    return name;
}

class Search {
public:
    Search(const TuneCommand& options, std::string output_file, PlanInputs inputs)
        : options_(options), output_file_(std::move(output_file)), best_(std::move(inputs)) {}

    void run(const Plan& first) {
        print(fmt::format("| {:<28} | prompt/s | decode/s | seconds |\n| {:-<28} | -------: | -------: | ------: |\n",
                          "change", ""));
        attempt("none", best_, first);
        for (const Variation& variation : list_variations(first, best_.options, options_.prompt_size)) {
            if (clock_.seconds() + longest_trial_seconds_ > options_.seconds) {
                note("There is no time for more trials; raise --time for the rest");
                return;
            }
            PlanInputs inputs = best_;
            variation.apply(inputs.options);
            inputs.examine_gpus();
            if (std::optional<Plan> plan = plan_if_it_fits(inputs.model, inputs.machine, inputs.options)) {
                inputs.replay_routes(*plan);
                attempt(variation.name, inputs, *plan);
            }
        }
    }

private:
    /// The file is written after every gain, so Ctrl-C loses nothing.
    void attempt(const std::string& name, const PlanInputs& inputs, const Plan& plan) {
        const std::string title = fmt::format("Tuned for {} tokens of prompt and {} of answer", options_.prompt_size,
                                              options_.generation_size);
        const std::string text = write_placement(plan, inputs.machine, title);
        if (std::ranges::count(tried_, text) > 0) {
            return;
        }
        tried_.push_back(text);
        const Stopwatch trial;
        const std::unique_ptr<LoadedModel> model = load(inputs, plan);
        SpeedMeter meter(model->decoder());
        const double prompt = meter.measure({.prompt = options_.prompt_size}, 1).mean();
        const double decode =
            meter.measure({.generated = std::min(measured_steps, options_.generation_size)}, 2).mean();
        longest_trial_seconds_ = std::max(longest_trial_seconds_, trial.seconds());

        const double seconds = options_.prompt_size / prompt + options_.generation_size / decode;
        const bool gains = seconds * least_gain < best_seconds_;
        print(fmt::format("| {:<28} | {:8.1f} | {:8.1f} | {:7.3g} |\n", name + (gains ? " (kept)" : ""), prompt, decode,
                          seconds));
        if (gains) {
            best_seconds_ = seconds;
            best_ = inputs;
            write_text(output_file_, text, placement_kind);
        }
    }

    const TuneCommand& options_;
    std::string output_file_;
    PlanInputs best_;
    double best_seconds_ = INFINITY;
    double longest_trial_seconds_ = 0;
    std::vector<std::string> tried_;
    Stopwatch clock_;
};

}  // namespace

void run(const TuneCommand& options) {
    const std::string output_file = options.output_file.value_or(unused_name());
    refuse_to_overwrite(options.model.path, output_file);
    check_output(output_file, placement_kind);
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    PlanInputs inputs = gather_inputs(file, description, options.placement);
    inputs.options.least_context = std::max(options.prompt_size, measured_steps);
    const Plan plan = inputs.solve(measurements());
    if (plan.limits.context < inputs.options.least_context) {
        throw bad_input("a trial has {} tokens and the context holds {}; lower -p or raise -c",
                        inputs.options.least_context, plan.limits.context);
    }
    inputs.options.context = plan.limits.context;
    note(fmt::format("The best placement so far is kept in {}", output_file));
    Search(options, output_file, inputs).run(plan);
    note(fmt::format("Use the best with --placement {}", output_file));
}

}  // namespace moe::program
