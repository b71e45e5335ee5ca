#pragma once

#include <span>

#include "libmoe/text/answer_parser.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// For the turn that follows a prompt which a template has written, as one text. The prompt may be unknown.
AnswerParser parser_of_turn(const Tokenizer& tokenizer, std::span<const Token> prompt);

/// Turns generated tokens into text for a reader, up to an end token or a stop string. Control tokens do not show.
class Reply {
public:
    /// `is_turn` tells that the prompt came from a template.
    Reply(Tokenizer tokenizer, std::vector<std::string> stops, bool is_turn);

    /// What can be shown now: whole characters, which are sure to be no part of a stop string.
    std::string push(Token token);
    bool has_ended() const { return has_ended_; }
    /// What was held back.
    std::string flush();

private:
    Tokenizer tokenizer_;
    std::vector<std::string> stops_;
    AnswerParser parser_;
    bool has_ended_ = false;
};

}  // namespace moe
