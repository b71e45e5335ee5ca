#include "moe-run/assistant.h"

#include "core/error.h"
#include "libmoe/text/builtin_templates.h"
#include "libmoe/text/model_defaults.h"
#include "moe-run/files/input.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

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

std::string template_source(const Metadata& metadata, const Tokenizer& tokenizer, const AnswerOptions& options) {
    if (options.template_file) {
        return read_text(*options.template_file);
    }
    if (const std::optional<std::string>& text = options.template_text) {
        const bool is_jinja = text->find("{{") != std::string::npos || text->find("{%") != std::string::npos;
        return is_jinja ? *text : std::string(builtin_named(*text, builtin_template(metadata, tokenizer)));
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

std::optional<std::string> system_prompt(const AnswerOptions& options) {
    if (!options.system_prompt_file) {
        return options.system_prompt;
    }
    std::string text = read_text(*options.system_prompt_file);
    for (const char line_end : {'\n', '\r'}) {
        text.resize(text.size() - (text.ends_with(line_end) ? 1 : 0));
    }
    return text;
}

Json opening_messages(const Metadata& metadata, const AnswerOptions& options) {
    Json messages = Json::array();
    const std::optional<std::string> chosen = system_prompt(options);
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
    defaults_.stops.insert(defaults_.stops.end(), options.stops.begin(), options.stops.end());
    for (const auto& [token, bias] : options.biases) {
        if (token >= tokenizer_.size()) {
            throw bad_input("-l names token {}; expected 0 to {}", token, tokenizer_.size() - 1);
        }
        defaults_.biases.emplace_back(token, bias);
    }
    defaults_.reuses_prefix = options.reuses_prefix;
    new_chat_.effort = options.reasons == false ? "none" : options.effort;
    if (options.reasons == true) {
        new_chat_.variables["enable_thinking"] = true;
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
