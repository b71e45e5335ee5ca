#pragma once

#include "libmoe/serving/generation.h"
#include "moe-run/options.h"

namespace moe::program {

/// How a model is prompted and sampled: as the flags say, and else as its file advises. Threads may share one.
class Assistant {
public:
    /// Without `chats` it needs no template, and takes only plain prompts.
    Assistant(const Metadata& metadata, const AnswerOptions& options, bool chats);

    const Tokenizer& tokenizer() const { return tokenizer_; }
    const ChatFormat& format() const { return format_.value(); }

    /// With the opening messages, such as the system prompt, and the template's variables.
    const ChatRequest& new_chat() const { return new_chat_; }
    Prompt plain_prompt(std::string_view text) const;

    /// Each has a seed of its own, unless one was chosen.
    GenerationOptions generation_options() const;

private:
    Tokenizer tokenizer_;
    std::optional<ChatFormat> format_;
    ChatRequest new_chat_;
    GenerationOptions defaults_;
    bool has_seed_;
};

/// What --cache-ram asks for, or else a share of the RAM that the plan leaves.
size_t cache_budget(const AnswerOptions& options, const Plan& plan);

}  // namespace moe::program
