#include "moe-run/prompter.h"

#include <nlohmann/json.hpp>

#include "libmoe/core/error.h"
#include "libmoe/text/advice.h"
#include "libmoe/text/builtin_templates.h"
#include "moe-run/files.h"
#include "moe-run/terminal.h"

namespace moe::program {
namespace {

std::string template_source(const Metadata& metadata, const Tokenizer& tokenizer, const GenerateOptions& options) {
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

std::vector<Message> opening_messages(const Metadata& metadata, const GenerateOptions& options) {
    std::vector<Message> messages;
    const std::string system = options.system_prompt.value_or(std::string(metadata.string("moe.system_prompt", "")));
    if (options.system_prompt || !system.empty()) {
        messages.push_back({"system", system});
    }
    if (metadata.contains("moe.messages")) {
        const Metadata::Strings& roles_and_texts = metadata.strings("moe.messages");
        for (size_t index = 0; index + 1 < roles_and_texts.size(); index += 2) {
            messages.push_back({roles_and_texts[index], roles_and_texts[index + 1]});
        }
    }
    return messages;
}

}  // namespace

Prompter::Prompter(const Metadata& metadata, Tokenizer tokenizer, const GenerateOptions& options)
    : tokenizer_(std::move(tokenizer)),
      variables_(std::make_unique<nlohmann::ordered_json>()),
      messages_(opening_messages(metadata, options)) {
    if (!options.template_variables.empty()) {
        *variables_ = nlohmann::ordered_json::parse(options.template_variables, nullptr, false);
        if (!variables_->is_object()) {
            throw bad_input("--chat-template-kwargs is {}; expected a JSON object", options.template_variables);
        }
    }
    if (!options.raw) {
        template_ = template_with_tokens(template_source(metadata, tokenizer_, options), tokenizer_);
    }
}

Prompter::~Prompter() = default;

std::vector<Token> Prompter::tokens_for(const std::string& question) const {
    std::vector<Message> messages = messages_;
    messages.push_back({"user", question});
    std::vector<Token> tokens =
        tokenizer_.encode(template_ ? template_->render(messages, true, *variables_) : question, true);
    ensure_bos(tokens, tokenizer_);
    if (tokens.empty()) {
        throw bad_input("the prompt is empty");
    }
    return tokens;
}

void Prompter::remember(const std::string& question, const std::string& answer) {
    messages_.push_back({"user", question});
    messages_.push_back({"assistant", answer});
}

}  // namespace moe::program
