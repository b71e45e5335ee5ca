#pragma once

#include <mutex>

#include "libmoe/serving/assistant_options.h"
#include "libmoe/serving/generation.h"

namespace moe {

/// How a model is prompted and sampled: as the options say, and else as its file advises. Threads may share one.
class Assistant {
public:
    Assistant(const Metadata& metadata, const AssistantOptions& options);

    const Tokenizer& tokenizer() const { return tokenizer_; }
    const std::string& template_source() const { return template_source_; }
    /// The template is first parsed here, so that a faulty one does not keep plain prompts from running.
    const ChatFormat& format() const;

    /// With the opening messages, such as the system prompt, and the template's variables.
    const ChatRequest& new_chat() const { return new_chat_; }
    Prompt plain_prompt(std::string_view text) const;

    /// Each has a seed of its own, unless one was chosen.
    GenerationOptions generation_options() const;

private:
    Tokenizer tokenizer_;
    std::string template_source_;
    mutable std::mutex mutex_;
    mutable std::optional<ChatFormat> format_;
    ChatRequest new_chat_;
    GenerationOptions defaults_;
    bool has_seed_;
};

/// The RAM for prefix reuse: a share of what the plan leaves, which so many models may have to divide.
size_t usual_cache_bytes(const Plan& plan, size_t models = 1);

}  // namespace moe
