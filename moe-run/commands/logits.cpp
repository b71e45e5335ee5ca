#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <sstream>

#include "core/error.h"
#include "moe-run/files/input.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Logits have no header. Read as floats, other files soon have values that no model gives, or are plain ASCII.
bool are_logits(std::string_view content) {
    std::vector<float> values(content.size() / sizeof(float));
    std::copy_n(content.data(), values.size() * sizeof(float), reinterpret_cast<char*>(values.data()));
    const auto is_likely = [](float value) {
        return value == 0 || (std::abs(value) > 1e-18F && std::abs(value) < 1e9F);
    };
    const auto is_binary = [](char byte) { return static_cast<signed char>(byte) <= 0; };
    return content.size() % sizeof(float) == 0 && std::ranges::all_of(values, is_likely) &&
           std::ranges::any_of(values, [](float value) { return value != 0; }) &&
           std::ranges::any_of(content, is_binary);
}

const FileKind logits_kind = {"a file of logits", are_logits};

std::vector<BatchToken> read_tokens(const std::string& path, int vocabulary) {
    std::vector<BatchToken> batch;
    std::istringstream words(read_text(path));
    for (std::string word; words >> word;) {
        int32_t token = 0;
        const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), token);
        if (error != std::errc() || end != word.data() + word.size() || token < 0 || token >= vocabulary) {
            throw bad_input("word {} of {} is \"{:.40}\"; expected a token id from 0 to {}", batch.size() + 1, path,
                            word, vocabulary - 1);
        }
        batch.push_back({0, static_cast<int>(batch.size()), token, true});
    }
    if (batch.empty()) {
        throw bad_input("{} holds no token ids", path);
    }
    return batch;
}

}  // namespace

void run(const LogitsCommand& options) {
    refuse_to_overwrite(options.tokens_file, options.output_file);
    refuse_to_overwrite(options.model.path, options.output_file);
    if (!options.model.hub_name.empty()) {
        check_output(options.output_file, logits_kind);  // before the download
    }
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    const std::vector<BatchToken> tokens = read_tokens(options.tokens_file, description.vocabulary);
    OutputFile output(options.output_file, logits_kind);
    PlanInputs inputs = gather_inputs(file, description, options.placement);
    inputs.options.context = inputs.options.context.value_or(tokens.size());
    const Plan plan = inputs.solve(measurements());
    if (std::ssize(tokens) > plan.limits.context) {
        throw bad_input("{} has {} tokens and the context holds {}; raise it with -c", options.tokens_file,
                        tokens.size(), plan.limits.context);
    }
    RunLogs logs(options.run, file, options.placement, {options.tokens_file, options.output_file});

    announce(plan, inputs, options.placement);
    const std::unique_ptr<LoadedModel> model = load(inputs, plan, &logs);
    const size_t batch_tokens = std::min(model->decoder().call_tokens(), std::max(plan.limits.batch_tokens, 512));
    std::vector<float> logits;
    for (size_t first = 0; first < tokens.size(); first += batch_tokens) {
        stop_if_interrupted();
        const auto batch = std::span(tokens).subspan(first, std::min(batch_tokens, tokens.size() - first));
        logits.resize(batch.size() * description.vocabulary);
        model->decoder().decode(batch, logits);
        output.write(std::as_bytes(std::span(logits)));
    }
    output.finish();
}

}  // namespace moe::program
