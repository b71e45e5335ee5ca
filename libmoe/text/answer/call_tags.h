// The syntaxes of calls whose arguments stand between tags.
#pragma once

#include <algorithm>

#include "libmoe/text/dialect.h"

namespace moe::answer {

struct CallTags {
    CallSyntax syntax;
    std::string_view block_open, block_close;
    std::string_view name_open = {};  ///< empty where the name follows `block_open` at once
    std::string_view call_close;
    std::string_view key_tag;  ///< how the tag of a key begins, even a malformed one
    std::string_view key_open, key_close;
    std::string_view value_open = {}, value_close;
    std::string_view line_break = {};  ///< on each side of a value, and no part of it
};

inline constexpr CallTags tagged_syntaxes[] = {
    {.syntax = CallSyntax::qwen_xml,
     .block_open = "<tool_call>",
     .block_close = "</tool_call>",
     .name_open = "<function=",
     .call_close = "</function>",
     .key_tag = "<parameter",
     .key_open = "<parameter=",
     .key_close = ">",
     .value_close = "</parameter>",
     .line_break = "\n"},
    {.syntax = CallSyntax::minimax,
     .block_open = "<minimax:tool_call>",
     .block_close = "</minimax:tool_call>",
     .name_open = "<invoke name=",
     .call_close = "</invoke>",
     .key_tag = "<parameter",
     .key_open = "<parameter name=",
     .key_close = ">",
     .value_close = "</parameter>"},
    {.syntax = CallSyntax::glm,
     .block_open = "<tool_call>",
     .block_close = "</tool_call>",
     .call_close = "</tool_call>",
     .key_tag = "<arg_key",
     .key_open = "<arg_key>",
     .key_close = "</arg_key>",
     .value_open = "<arg_value>",
     .value_close = "</arg_value>"},
};

/// Null for a syntax whose arguments are JSON.
inline const CallTags* tags_of(CallSyntax syntax) {
    const CallTags* found = std::ranges::find(tagged_syntaxes, syntax, &CallTags::syntax);
    return found == std::end(tagged_syntaxes) ? nullptr : found;
}

}  // namespace moe::answer
