// Reads the markup of tool calls. Every syntax is read under every template, since models slip from one to another.
#pragma once

#include "libmoe/text/answer/tool_schemas.h"
#include "libmoe/text/answer/unread.h"
#include "libmoe/text/answer_parser.h"

namespace moe::answer {

/// One stretch of markup, which may hold several calls.
struct CallMarkup {
    enum class State {
        whole,
        malformed,   ///< or open to more than one reading
        unfinished,  ///< the text ends inside it
    };

    State state;
    size_t length = 0;                     ///< if it is whole
    std::vector<Answer::Call> calls = {};  ///< likewise; their tools may not have been offered
};

// In all of these, `is_whole` says that the model has ended its turn where the text ends.

/// Whether the text begins with the opening of a call, as opposed to a tag that prose mentions.
Match::Verdict opens_json_call(std::string_view text, bool is_whole);
Match::Verdict opens_tagged_call(std::string_view text, bool is_whole);
Match::Verdict opens_named_call(std::string_view text, bool is_whole);

/// The text must begin with such an opening.
CallMarkup read_json_calls(std::string_view text, bool is_whole, const ToolSchemas& tools);
CallMarkup read_tagged_calls(std::string_view text, bool is_whole, const ToolSchemas& tools);
CallMarkup read_named_calls(std::string_view text, bool is_whole, const ToolSchemas& tools);

/// The text must be the call's arguments and nothing else, as in a message of gpt-oss.
CallMarkup read_json_arguments(const std::string& tool, std::string_view text, const ToolSchemas& tools);

}  // namespace moe::answer
