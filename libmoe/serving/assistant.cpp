#include "libmoe/serving/assistant.h"

#include "core/error.h"
#include "libmoe/text/builtin_templates.h"
#include "libmoe/text/model_defaults.h"

namespace moe {
namespace {

std::string source_of_template(const Metadata& metadata, const Tokenizer& tokenizer) {
    const std::string_view own = own_template(metadata);
    return std::string(own.empty() ? builtin_template(metadata, tokenizer).source : own);
}

Json opening_messages(const Metadata& metadata, const AssistantOptions& options) {
    Json messages = Json::array();
    const std::optional<std::string>& chosen = options.system_prompt;
    const std::string system = chosen.value_or(std::string(metadata.string("moe.system_prompt", "")));
    if (chosen || !system.empty()) {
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
    Json variables = text.empty() ? Json::object() : parse_json(text, "`variables`");
    if (!variables.is_object()) {
        throw bad_input("`variables` is {}; expected a JSON object", text);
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

Assistant::Assistant(const Metadata& metadata, const AssistantOptions& options)
    : tokenizer_(metadata),
      template_source_(options.chat_template ? *options.chat_template : source_of_template(metadata, tokenizer_)),
      new_chat_{.messages = opening_messages(metadata, options),
                .variables = template_variables(options.template_variables)},
      defaults_{.sampling = sampler_options(options.sampling, metadata),
                .max_tokens = options.max_tokens.value_or(metadata.integer("moe.max_tokens", -1)),
                .ignore_end = options.ignore_end},
      has_seed_(options.sampling.seed.value_or(metadata.integer("general.sampling.seed", -1)) >= 0) {
    if (metadata.contains("moe.stops") && !options.ignore_end) {
        defaults_.stops = metadata.strings("moe.stops");
    }
    defaults_.stops.insert(defaults_.stops.end(), options.stops.begin(), options.stops.end());
    for (const auto& [token, bias] : options.biases) {
        if (token >= tokenizer_.size()) {
            throw bad_input("there is a bias for token {}; expected 0 to {}", token, tokenizer_.size() - 1);
        }
        defaults_.biases.emplace_back(token, bias);
    }
    if (options.schema) {
        new_chat_.schema = Field::parse(*options.schema, "`schema`");
    }
    defaults_.reasoning_budget = options.reasoning_budget;
    defaults_.reuses_prefix = options.reuses_prefix;
    new_chat_.effort = options.reasons == false ? "none" : options.effort;
    if (options.reasons == true) {
        new_chat_.variables["enable_thinking"] = true;
    }
}

const ChatFormat& Assistant::format() const {
    const std::lock_guard lock(mutex_);
    return format_ ? *format_ : format_.emplace(template_source_, tokenizer_);
}

Prompt Assistant::plain_prompt(std::string_view text) const {
    Prompt prompt = {tokenizer_.encode(text, true)};
    ensure_bos(prompt.tokens, tokenizer_);
    prompt.constraint = new_chat_.schema ? constraint_of_text(*new_chat_.schema, tokenizer_) : nullptr;
    return prompt;
}

GenerationOptions Assistant::generation_options() const {
    GenerationOptions options = defaults_;
    if (!has_seed_) {
        options.sampling.seed = std::random_device()();
    }
    return options;
}

size_t usual_cache_bytes(const Plan& plan, size_t models) {
    constexpr size_t usual_bytes = 8 * gibibyte;
    const size_t spare_bytes = plan.ram.budget_bytes - std::min(plan.ram.contents.total(), plan.ram.budget_bytes);
    return std::min(usual_bytes, spare_bytes / 2 / models);
}

}  // namespace moe
