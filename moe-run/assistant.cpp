#include "moe-run/assistant.h"

#include "libmoe/core/error.h"
#include "libmoe/text/advice.h"
#include "libmoe/text/builtin_templates.h"
#include "moe-run/files.h"
#include "moe-run/terminal.h"

namespace moe::program {
namespace {

std::string template_source(const Metadata& metadata, const Tokenizer& tokenizer, const AnswerOptions& options) {
    if (options.template_file) {
        return read_text(*options.template_file);
    }
    if (const std::string_view own = own_template(metadata); !own.empty()) {
        return std::string(own);
    }
    const BuiltinTemplate builtin = builtin_template(metadata, tokenizer);
    note(fmt::format(
        "note: the model has no chat template, so a built-in one for {} stands in; --raw suits a base model",
        builtin.name));
    return std::string(builtin.source);
}

Json opening_messages(const Metadata& metadata, const AnswerOptions& options) {
    Json messages = Json::array();
    const std::string system = options.system_prompt.value_or(std::string(metadata.string("moe.system_prompt", "")));
    if (options.system_prompt || !system.empty()) {
        messages.push_back({{"role", "system"}, {"content", system}});
    }
    if (metadata.contains("moe.messages")) {
        const Metadata::Strings& roles_and_texts = metadata.strings("moe.messages");
        for (size_t index = 0; index + 1 < roles_and_texts.size(); index += 2) {
            messages.push_back({{"role", roles_and_texts[index]}, {"content", roles_and_texts[index + 1]}});
        }
    }
    return messages;
}

Json template_variables(const std::string& text) {
    Json variables = text.empty() ? Json::object() : parse_json(text, "--chat-template-kwargs");
    if (!variables.is_object()) {
        throw bad_input("--chat-template-kwargs is {}; expected a JSON object", text);
    }
    return variables;
}

SamplerOptions sampler_options(const SamplingOptions& flags, const Metadata& metadata) {
    SamplerOptions options = advised_sampling(metadata);
    const auto choose = []<class T>(T& value, std::optional<T> flag) { value = flag.value_or(value); };
    choose(options.temperature, flags.temperature);
    choose(options.top_k, flags.top_k);
    choose(options.top_p, flags.top_p);
    choose(options.min_p, flags.min_p);
    choose(options.repeat_penalty, flags.repeat_penalty);
    choose(options.presence_penalty, flags.presence_penalty);
    choose(options.frequency_penalty, flags.frequency_penalty);
    choose(options.repeat_last_n, flags.repeat_last_n);
    options.seed = flags.seed.value_or(options.seed);
    const Sampler check(options);
    return options;
}

}  // namespace

Assistant::Assistant(const Metadata& metadata, const AnswerOptions& options, bool chats)
    : tokenizer_(metadata),
      new_chat_{.messages = opening_messages(metadata, options),
                .variables = template_variables(options.template_variables)},
      defaults_{.sampling = sampler_options(options.sampling, metadata),
                .max_tokens = options.max_tokens.value_or(metadata.integer("moe.max_tokens", -1)),
                .ignore_end = options.ignore_end},
      has_seed_(options.sampling.seed.value_or(metadata.integer("general.sampling.seed", -1)) >= 0) {
    if (chats) {
        format_.emplace(template_source(metadata, tokenizer_, options), tokenizer_);
    }
    if (metadata.contains("moe.stops") && !options.ignore_end) {
        defaults_.stops = metadata.strings("moe.stops");
    }
}

Prompt Assistant::plain_prompt(std::string_view text) const {
    Prompt prompt = {tokenizer_.encode(text, true)};
    ensure_bos(prompt.tokens, tokenizer_);
    return prompt;
}

GenerationOptions Assistant::generation_options() const {
    GenerationOptions options = defaults_;
    if (!has_seed_) {
        options.sampling.seed = std::random_device()();
    }
    return options;
}

size_t cache_budget(const AnswerOptions& options, const Plan& plan) {
    constexpr size_t usual_bytes = 8 * gibibyte;
    const size_t spare_bytes = plan.ram.budget_bytes - std::min(plan.ram.contents.total(), plan.ram.budget_bytes);
    return options.cache_bytes.value_or(std::min(usual_bytes, spare_bytes / 2));
}

}  // namespace moe::program
