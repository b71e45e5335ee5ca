#include "libmoe/hardware/variants.h"

#include <algorithm>

#include "core/error.h"
#include "core/stopwatch.h"
#include "cpu/backend.h"
#include "libmoe/hardware/step_trials.h"

namespace moe::selftest {
namespace {

using Verdict = Finding::Verdict;

/// A later variant replaces an earlier one only if it is so much faster.
constexpr double worthwhile_gain = 1.03;
constexpr size_t max_copies = 32;
constexpr int timed_rounds = 3;

struct Output {
    std::vector<float> values;
    double tolerance;  ///< of the CPU's
    double variant_tolerance;
    std::string_view shape;
};

using Outputs = std::vector<Output>;

/// Judges by the output that is furthest from either reference, measured by its own tolerance.
Finding compare(const std::string& name, const Outputs& actual, const Outputs& on_cpu,
                const std::optional<Outputs>& plain) {
    Finding finding;
    double worst = -1;
    const auto measure = [&](const Output& output, const Output& expected, double tolerance) {
        if (const double error = relative_error(output.values, expected.values); error / tolerance > worst) {
            worst = error / tolerance;
            finding = judge(name, error, tolerance);
            finding.detail += finding.verdict == Verdict::passed ? "" : fmt::format(", for {}", output.shape);
        }
    };
    for (size_t index = 0; index < actual.size(); ++index) {
        measure(actual[index], on_cpu[index], actual[index].tolerance);
        if (plain) {
            measure(actual[index], (*plain)[index], std::min(actual[index].tolerance, actual[index].variant_tolerance));
        }
    }
    return finding;
}

class Chooser {
public:
    Chooser(const Opener& open, const ModelShapes& shapes, const VariantOptions& options)
        : options_(options),
          layers_(shapes.layers),
          trials_(list_step_trials(shapes)),
          gpu_(open(step_trial_workload(shapes))),
          processor_({CpuNode()}),
          cpu_(cpu::open_backend(processor_, step_trial_workload(shapes))) {
        chosen_.choice = plainest_variants(*gpu_);
    }

    ChosenVariants run() && {
        for (const Operation operation : all_operations) {
            check(operation);
        }
        if (options_.timing) {
            time_all(*options_.timing);
        }
        announce("");
        return std::move(chosen_);
    }

private:
    void announce(const std::string& name) const {
        if (options_.announce) {
            options_.announce(name);
        }
    }

    std::span<VariantResult> results_of(Operation operation) {
        std::vector<VariantResult>& all = chosen_.results;
        return {std::ranges::lower_bound(all, operation, {}, &VariantResult::operation),
                std::ranges::upper_bound(all, operation, {}, &VariantResult::operation)};
    }

    void use(Operation operation, int place) {
        VariantChoice choice = chosen_.choice;
        choice[operation] = place;
        gpu_->use_variants(choice);
    }

    void keep(Operation operation, int place) {
        chosen_.choice[operation] = place;
        for (int index = 0; VariantResult & result : results_of(operation)) {
            result.is_chosen = index++ == place;
        }
    }

    void check(Operation operation) {
        if (std::ranges::count(trials_, operation, &StepTrial::operation) == 0) {
            return;
        }
        const std::span<const std::string_view> variants = gpu_->variants(operation);
        const Outputs on_cpu = outputs_of(operation, *cpu_);
        const size_t first = chosen_.results.size();
        std::optional<Outputs> plain;  // if the last variant is right
        for (int place = static_cast<int>(variants.size()) - 1; place >= 0; --place) {
            const std::string name = fmt::format("{}, {}", name_of(operation), variants[place]);
            const bool is_last = place + 1 == std::ssize(variants);
            Finding finding = {name, Verdict::failed, "its last trial never finished"};
            try {
                if (is_last || !options_.skipped.contains(name)) {
                    announce(name);
                    use(operation, place);
                    Outputs actual = outputs_of(operation, *gpu_);
                    finding = compare(name, actual, on_cpu, plain);
                    if (is_last && finding.verdict == Verdict::passed) {
                        plain = std::move(actual);
                    }
                }
            } catch (const Error& error) {
                require_context(name, error);
                finding.detail = error.what();
            }
            chosen_.results.insert(chosen_.results.begin() + static_cast<ptrdiff_t>(first),
                                   {operation, variants[place], finding});
        }
        const std::span<VariantResult> results = results_of(operation);
        const auto right = std::ranges::find_if(results, is_right);
        if (right != results.end()) {
            keep(operation, static_cast<int>(right - results.begin()));
        }
    }

    static bool is_right(const VariantResult& result) { return result.finding.verdict == Verdict::passed; }

    /// Each run has other operands than the one before, so that nothing right is left in the scratch.
    Outputs outputs_of(Operation operation, Backend& backend) const {
        Outputs outputs;
        for (uint32_t seed = 0; const StepTrial& trial : trials_) {
            for (const int tokens : trial.checked_tokens) {
                if (trial.operation == operation) {
                    Samples samples(backend, ++seed);
                    const PreparedStep step = trial.prepare(samples, tokens);
                    step.queue();
                    for (const PreparedStep::Output& output : step.outputs) {
                        outputs.push_back({output.read(), output.tolerance, trial.variant_tolerance, trial.shape});
                    }
                }
            }
        }
        return outputs;
    }

    void require_context(const std::string& name, const Error& error) const {
        try {
            gpu_->synchronize();
        } catch (const Error&) {
            throw failure("the trial of the kernel \"{}\" left {} unusable until the program starts again: {}", name,
                          gpu_->name(), error.what());
        }
    }

    /// Each operation is timed in its commonest shape, which then stands for all its calls.
    void time_all(const TimingRoom& room) {
        const Stopwatch stopwatch;
        DecodeTimes times;
        bool is_complete = true;
        for (const Operation operation : all_operations) {
            const StepTrial* commonest = nullptr;
            double calls = 0;
            for (const StepTrial& trial : trials_) {
                if (trial.operation == operation && trial.calls > 0 && trial.timed_tokens > 0) {
                    commonest = commonest == nullptr || trial.calls > commonest->calls ? &trial : commonest;
                    calls += trial.calls;
                }
            }
            if (commonest == nullptr) {
                continue;
            }
            const double limit = commonest->is_of_prompt() ? room.prompt_seconds : room.seconds;
            const VariantResult* best = stopwatch.seconds() < limit ? time(*commonest, room) : nullptr;
            if (commonest->timed_tokens > 1 || operation == Operation::row_attention) {
                continue;  // The planner takes only the times of one token, and works out what a context adds.
            }
            if (best == nullptr) {
                is_complete = false;
            } else if (operation == Operation::attention) {
                times.cache_read = best->bytes / best->seconds;
            } else {
                times.layer_seconds += calls * best->seconds / layers_;
                times.layer_bytes += calls * best->bytes / layers_;
            }
        }
        chosen_.times = is_complete && layers_ > 0 ? std::optional(times) : std::nullopt;
    }

    /// Keeps the fastest variant, and returns it. Null if there is no room, or no graph can be made.
    const VariantResult* time(const StepTrial& trial, const TimingRoom& room) {
        const std::span<VariantResult> results = results_of(trial.operation);
        VariantResult* best = nullptr;
        std::string name;
        try {
            Samples samples(*gpu_, Samples::Blank{room.spare_bytes});
            std::vector<PreparedStep> copies = {trial.prepare(samples, trial.timed_tokens)};
            const size_t each_bytes = samples.allocated_bytes();
            const size_t wanted = std::clamp<size_t>(divide_up(2 * room.l2_cache_bytes, each_bytes), 2, max_copies);
            while (copies.size() < std::min(wanted, room.spare_bytes / each_bytes)) {
                copies.push_back(trial.prepare(samples, trial.timed_tokens));
            }
            for (VariantResult& result : results) {
                if (is_right(result)) {
                    announce(name = result.finding.name);
                    use(trial.operation, static_cast<int>(&result - results.data()));
                    result.seconds = seconds_of_each(copies, !trial.is_of_prompt());
                    result.bytes = copies.front().bytes;
                    result.multiplies = copies.front().multiplies;
                    result.shape = trial.timed_tokens == 1
                                       ? trial.shape
                                       : fmt::format("{}; {} tokens", trial.shape, trial.timed_tokens);
                    best = best == nullptr || worthwhile_gain * result.seconds < best->seconds ? &result : best;
                }
            }
        } catch (const Error& error) {
            require_context(name, error);
            return nullptr;
        }
        if (best != nullptr) {
            keep(trial.operation, static_cast<int>(best - results.data()));
        }
        return best;
    }

    /// A decode step runs them in a graph. The first round is not timed.
    double seconds_of_each(const std::vector<PreparedStep>& copies, bool in_graph) const {
        const auto queue_all = [&] { std::ranges::for_each(copies, [](const PreparedStep& copy) { copy.queue(); }); };
        const std::unique_ptr<Recording> graph = in_graph ? gpu_->record(queue_all) : nullptr;
        std::vector<std::unique_ptr<Event>> marks;
        for (int round = 0; round <= timed_rounds; ++round) {
            in_graph ? graph->launch() : queue_all();
            marks.emplace_back(gpu_->work().create_event(Event::Kind::timed))->record();
        }
        gpu_->synchronize();
        double least = INFINITY;
        for (int round = 1; round <= timed_rounds; ++round) {
            least = std::min(least, marks[round]->seconds_since(*marks[round - 1]));
        }
        return std::max(least, 1e-9) / static_cast<double>(copies.size());
    }

    const VariantOptions& options_;
    int layers_;
    std::vector<StepTrial> trials_;
    std::unique_ptr<Accelerator> gpu_;
    cpu::Processor processor_;
    std::unique_ptr<Backend> cpu_;
    ChosenVariants chosen_;
};

}  // namespace

std::vector<std::string> ChosenVariants::warnings() const {
    std::vector<std::string> lines;
    for (const VariantResult& result : results) {
        if (result.finding.verdict == Verdict::failed) {
            lines.push_back(fmt::format("the kernel \"{}\" fails its check ({}), so another runs in its place",
                                        result.finding.name, result.finding.detail));
        }
    }
    return lines;
}

ChosenVariants choose_variants(const Opener& open, const ModelShapes& shapes, const VariantOptions& options) {
    return Chooser(open, shapes, options).run();
}

ChosenVariants check_gpu(const Opener& open, const ModelShapes& shapes, const VariantOptions& options) {
    std::string name;
    ChosenVariants chosen;
    const Opener open_with_choice = [&](const Workload& workload) {
        std::unique_ptr<Accelerator> gpu = open(workload);
        gpu->use_variants(chosen.choice);
        name = gpu->name();
        return gpu;
    };
    const auto refuse_failure = [&](const Finding& finding) {
        if (finding.verdict == Verdict::failed) {
            throw failure(
                "{} fails its self-test, in \"{}\": {}. Please report a bug with the output of moe-run selftest", name,
                finding.name, finding.detail);
        }
    };
    if (shapes.layers > 0) {
        chosen = choose_variants(open_with_choice, shapes, options);
    }
    for (const VariantResult& result : chosen.results) {
        const auto serves = [&](const VariantResult& other) {
            return other.operation == result.operation && other.is_chosen;
        };
        if (std::ranges::none_of(chosen.results, serves)) {
            refuse_failure(result.finding);
        }
    }
    check_kernels(open_with_choice, shapes, refuse_failure);
    return chosen;
}

}  // namespace moe::selftest
