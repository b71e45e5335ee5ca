#pragma once

#include "libmoe/text/answer_parser.h"
#include "libmoe/text/chat_template.h"
#include "libmoe/text/json.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// In the shapes of OpenAI's API.
struct ChatRequest {
    Json messages;
    Json tools = {};
    Json variables = {};  ///< for the template
    /// The tool with whose call the answer must begin. An empty name leaves the choice to the model.
    std::optional<std::string> forced_tool = {};
};

/// What a model reads, and how to read what it then writes.
struct Prompt {
    std::vector<Token> tokens;
    std::optional<AnswerParser> parser = {};  ///< none for plain text
    AnswerParts opening = {};                 ///< the start of the answer, where the prompt dictates it
};

/// With `Tokenizer::shield` applied to every string and key.
Json shielded(const Json& value, const Tokenizer& tokenizer);

/// A chat template with its tokenizer. It is immutable, so threads may share one.
class ChatFormat {
public:
    ChatFormat(std::string_view template_source, Tokenizer tokenizer);

    Dialect dialect() const { return dialect_; }

    /// Only the template can write a control token: whatever the request spells stays text. Throws bad input for a
    /// faulty request, and gives nothing for one that is sure to have more than `most_tokens`, to save tokenizing it.
    std::optional<Prompt> prompt_for(const ChatRequest& request, size_t most_tokens = SIZE_MAX) const;

private:
    bool shows_late_system() const;

    Tokenizer tokenizer_;
    ChatTemplate template_;
    Dialect dialect_;
    bool renders_calls_;
    bool takes_late_system_;
};

}  // namespace moe
