#pragma once

#include "libmoe/json/field.h"
#include "libmoe/text/answer_parser.h"
#include "libmoe/text/template_traits.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

class Constraint;

/// In the shapes of OpenAI's API.
struct ChatRequest {
    /// How the prompt ends.
    enum class Opening {
        usual,     ///< inside a last message of the assistant's that has no calls, or else as `new_turn`
        new_turn,  ///< with the start of a turn for the assistant
        none,      ///< as `usual`, but it never opens a turn
    };

    Json messages;
    Json tools = {};
    Json variables = {};  ///< for the template; they override `effort`
    /// The only tool that may be called, with whose call the answer begins. An empty name lets the model choose.
    std::optional<std::string> forced_tool = {};
    /// One of `effort_levels`, of which the template gets the nearest that it has. "none" turns reasoning off.
    std::optional<std::string> effort = {};
    Opening opening = Opening::usual;
    std::optional<Field> schema = {};  ///< the JSON Schema of the content
};

/// What a model reads, and how to read what it then writes.
struct Prompt {
    std::vector<Token> tokens;
    AnswerParser parser = {};
    bool needs_call = false;
    std::shared_ptr<Constraint> constraint = {};  ///< null if any text may follow
    std::vector<Token> reasoning_end = {};        ///< what closes a reasoning that has spent its budget
};

/// For text that has no template: all that follows it is a value of the schema.
std::shared_ptr<Constraint> constraint_of_text(const Field& schema, const Tokenizer& tokenizer);

/// A chat template with its tokenizer. It is immutable, so threads may share one.
class ChatFormat {
public:
    ChatFormat(std::string_view template_source, Tokenizer tokenizer);

    const ChatTemplate& chat_template() const { return template_; }
    Dialect dialect() const { return dialect_; }

    /// Only the template and the assistant's own markup can give a special token: all else stays text.
    /// Throws bad input for a faulty request, and gives nothing for one of more than `max_tokens`.
    std::optional<Prompt> prompt_for(const ChatRequest& request, size_t max_tokens = SIZE_MAX) const;

private:
    /// A prompt's text, with the start of the answer that it holds.
    struct Rendering {
        std::string text;
        AnswerParser::Start start;
        std::string begun = {};
    };

    Json variables_for(const ChatRequest& request) const;
    std::string render(Json messages, const Json& tools, Json variables, bool opens_turn) const;
    Rendering open_answer(Json messages, const Json& tools, const ChatRequest& request) const;

    Tokenizer tokenizer_;
    ChatTemplate template_;
    TemplateTraits traits_;
    Dialect dialect_;
};

}  // namespace moe
