// A table of speeds, named as llama-bench names them.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "libmoe/serving/assistant.h"
#include "moe-run/commands/speed.h"
#include "moe-run/files/input.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

using Json = nlohmann::ordered_json;

/// With a text, there are only the tests that continue it.
std::vector<SpeedTest> list_tests(const BenchCommand& options, const std::optional<Prompt>& text) {
    std::vector<SpeedTest> tests;
    for (const int depth : text ? std::vector{static_cast<int>(text->tokens.size())} : options.depths) {
        for (const int size : text ? std::vector<int>() : options.prompt_sizes) {
            tests.push_back({size, 0, depth});
        }
        for (const int size : options.generation_sizes) {
            tests.push_back({0, size, depth});
        }
    }
    std::erase_if(tests, [](const SpeedTest& test) { return test.tokens() == 0; });
    if (tests.empty()) {
        throw bad_input("{} 0, which leaves nothing to measure", text ? "-n is" : "-p and -n are both");
    }
    return tests;
}

Json result_of(const Plan& plan, const Machine& machine, const SpeedTest& test, const Speed& speed) {
    int cpu_expert_layers = 0;
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        cpu_expert_layers += plan.experts_of(layer, on_cpu) > 0 ? 1 : 0;
    }
    size_t cache_bytes = 0;
    for (const Plan::Memory& gpu : plan.gpus) {
        cache_bytes += gpu.pool.cache_bytes;
    }
    const Work work = least_work(plan.sizes, test);
    return {{"n_threads", plan.threads()},
            {"n_gpu_layers", std::ssize(plan.layers) - plan.layers_on(on_cpu) + (plan.output == on_cpu ? 0 : 1)},
            {"n_cpu_moe", cpu_expert_layers},
            {"n_ubatch", plan.limits.batch_tokens},
            {"cache_mib", divide_up<size_t>(cache_bytes, mebibyte)},
            {"type_k", name_of(plan.limits.cache_types.keys)},
            {"type_v", name_of(plan.limits.cache_types.values)},
            {"n_prompt", test.prompt},
            {"n_gen", test.generated},
            {"n_depth", test.depth},
            {"token_bytes", work.bytes},
            {"token_multiplies", work.multiplies},
            {"avg_ts", speed.mean()},
            {"stddev_ts", speed.deviation()},
            {"predicted_ts", predict_speed(plan, machine, test)},
            {"cpu_dense_ms", 1e3 * speed.token_times.cpu_dense},
            {"cpu_experts_ms", 1e3 * speed.token_times.cpu_experts},
            {"gpu_ms", 1e3 * speed.token_times.gpu},
            {"cache_hit_rate", speed.hit_rate},
            {"right_guess_rate", speed.guess_rate},
            {"samples_ts", speed.samples}};
}

std::string text_of(const Json& value, int indent = -1) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// A name that stays text in one cell of a table.
std::string markdown_cell(std::string_view name) {
    std::string cell;
    for (const char character : printable(name)) {
        cell += std::string_view(R"(\|`*_~[]<>&$)").find(character) == std::string_view::npos ? "" : "\\";
        cell += character == '\n' || character == '\t' ? ' ' : character;
    }
    return cell;
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes, unless an apostrophe comes first.
std::string csv_text(std::string_view name) {
    const std::string text = printable(name);
    const size_t start = text.find_first_not_of(" \t\n");
    return start != std::string::npos && text.find_first_of("=+-@") == start ? "'" + text : text;
}

void print_markdown(const Json& result, bool first) {
    const bool has_drafts = result.contains("spec_type");
    if (first) {
        print(
            fmt::format("| placement    | threads | ngl | ncmoe |    ub | cache MiB |        KV |            test "
                        "|           tokens/s | predicted | dense ms | experts ms | GPU ms |{}\n"
                        "| ------------ | ------: | --: | ----: | ----: | --------: | --------: | --------------: "
                        "| -----------------: | --------: | -------: | ---------: | -----: |{}\n",
                        has_drafts ? " drafts       |       accepted |" : "",
                        has_drafts ? " ------------ | -------------: |" : ""));
    }
    const auto number = [&](const char* key) { return result[key].get<int>(); };
    const std::string test =
        fmt::format("{}{}{}", number("n_prompt") > 0 ? "pp" : "tg", number("n_prompt") + number("n_gen"),
                    number("n_depth") > 0 ? fmt::format(" @ d{}", number("n_depth")) : "");
    const std::string drafts =
        !has_drafts ? ""
                    : fmt::format(" {:12} | {:5} of {:5} |", markdown_cell(result["spec_type"].get<std::string>()),
                                  number("n_accepted"), number("n_drafted"));
    const auto real = [&](const char* key) { return result[key].get<double>(); };
    print(fmt::format(
        "| {:12} | {:7} | {:3} | {:5} | {:5} | {:9} | {:>9} | {:>15} | {:9.2f} ± {:6.2f} | {:9.1f} | {:8.2f} | "
        "{:10.2f} | "
        "{:6.2f} |{}\n",
        markdown_cell(result["placement"].get<std::string>()), number("n_threads"), number("n_gpu_layers"),
        number("n_cpu_moe"), number("n_ubatch"), number("cache_mib"),
        result["type_k"].get<std::string>() + "/" + result["type_v"].get<std::string>(), test, real("avg_ts"),
        real("stddev_ts"), real("predicted_ts"), real("cpu_dense_ms"), real("cpu_experts_ms"), real("gpu_ms"), drafts));
}

void print_csv(const Json& full, bool first) {
    Json result = full;
    result.erase("samples_ts");
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : result.items()) {
        std::string cell;
        for (const char character : value.is_string() ? csv_text(value.get<std::string>()) : text_of(value)) {
            cell.append(character == '"' ? 2 : 1, character);
        }
        names.push_back(name);
        cells.push_back('"' + cell + '"');
    }
    print(fmt::format("{}{}\n", first ? fmt::format("{}\n", fmt::join(names, ",")) : "", fmt::join(cells, ",")));
}

/// Every placement is planned before any is loaded. One that cannot fit is left out, unless it is the only one.
std::vector<std::optional<Plan>> plan_all(std::vector<PlanInputs>& all_inputs, int tokens) {
    // All see the same free VRAM, since solving one has the driver take some.
    std::ranges::for_each(all_inputs, &PlanInputs::examine_gpus);
    std::vector<std::optional<Plan>> plans;
    for (PlanInputs& inputs : all_inputs) {
        try {
            plans.emplace_back(inputs.solve(measurements()));
        } catch (const NoFit& refusal) {
            if (all_inputs.size() == 1) {
                throw;
            }
            plans.emplace_back();
            note(fmt::format("Skipping placement {} of {}: {}", plans.size(), all_inputs.size(), refusal.what()));
        }
        if (plans.back() && plans.back()->limits.context < tokens) {
            throw bad_input("a test has {} tokens and the context holds {}; raise it with -c", tokens,
                            plans.back()->limits.context);
        }
    }
    if (std::ranges::none_of(plans, &std::optional<Plan>::has_value)) {
        throw bad_input("none of the placements fits");
    }
    return plans;
}

}  // namespace

void run(const BenchCommand& options) {
    if (options.format != "md" && options.format != "json" && options.format != "csv") {
        throw bad_input("-o is \"{}\"; expected md, json or csv", options.format);
    }
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    std::optional<Assistant> assistant;
    std::optional<Prompt> text;
    if (options.text_file) {
        text = assistant.emplace(file.metadata(), AssistantOptions()).plain_prompt(read_text(*options.text_file));
    }
    const std::vector<SpeedTest> tests = list_tests(options, text);
    int longest = 0;
    for (const SpeedTest& test : tests) {
        longest = std::max(longest, test.depth + test.tokens());
    }
    std::vector<PlanInputs> all_inputs;
    for (PlacementOptions placement : options.placements) {
        placement.drafts = text ? placement.drafts : std::nullopt;
        PlanOptions& plan_options = all_inputs.emplace_back(gather_inputs(file, description, placement)).options;
        plan_options.context = plan_options.context.value_or(longest);
    }
    if (options.remeasure) {
        measurements().distrust_rates();
    }
    RunLogs logs(options.run, file, options.placements.front());
    const std::vector<std::optional<Plan>> plans = plan_all(all_inputs, longest);

    Json results = Json::array();
    for (size_t index = 0; index < plans.size(); ++index) {
        if (!plans[index]) {
            continue;
        }
        Machine& machine = all_inputs[index].machine;
        measurements().learn_cpu_rates(machine);
        measurements().learn_gpu_rates(machine);
        announce(*plans[index], all_inputs[index], options.placements[index]);
        const std::unique_ptr<LoadedModel> model = load(all_inputs[index], *plans[index], &logs);
        SpeedMeter meter(model->decoder());
        for (const SpeedTest& test : tests) {
            Json result = {{"model_filename", file.parts().front().path().string()},
                           {"placement", options.placements[index].file.value_or("auto")}};
            const Speed speed = text ? measure_continuing(model->decoder(), assistant->tokenizer(), text->tokens,
                                                          test.generated, options.repetitions)
                                     : meter.measure(test, options.repetitions);
            result.update(result_of(model->plan(), machine, test, speed));
            if (text) {
                result.update({{"spec_type", options.placements[index].drafts->types},
                               {"n_drafted", speed.drafted_tokens},
                               {"n_accepted", speed.accepted_tokens}});
            }
            if (options.format != "json") {
                (options.format == "md" ? print_markdown : print_csv)(result, results.empty());
            }
            results.push_back(result);
        }
    }
    if (options.format == "json") {
        print(text_of(results, 2) + "\n");
    }
}

}  // namespace moe::program
