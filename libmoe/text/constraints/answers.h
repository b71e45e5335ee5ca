// The grammar of a whole answer: its reasoning, its content and its calls.
#pragma once

#include "libmoe/json/field.h"
#include "libmoe/text/answer_parser.h"
#include "libmoe/text/constraints/grammar.h"

namespace moe::constraints {

struct AnswerShape {
    Dialect dialect;
    AnswerParser::Start start;
    bool may_reason;                      ///< whether the model may open a reasoning of its own accord
    const nlohmann::ordered_json& tools;  ///< normalised; those that may be called
    bool needs_call;
    std::optional<Field> content;  ///< the schema of the content, or nothing if that is free
};

/// Throws bad input for a schema that cannot be followed, if it is that of the content or of a strict tool.
Expression answers_of(Grammar& grammar, const AnswerShape& shape);

/// What the prompt has of an answer, as the grammar reads it.
std::string with_marks(std::string_view begun, const AnswerShape& shape);

}  // namespace moe::constraints
