// The tags of calls: of those whose arguments each stand between tags, and of those that only name their tool so.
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
    bool marks_strings = false;        ///< A key is followed by string="true" or string="false".

    bool quotes_names() const { return key_open.ends_with("name="); }
};

constexpr CallTags dsml_tags(CallSyntax syntax, std::string_view block_open, std::string_view block_close) {
    return {.syntax = syntax,
            .block_open = block_open,
            .block_close = block_close,
            .name_open = "<｜DSML｜invoke name=",
            .call_close = "</｜DSML｜invoke>",
            .key_tag = "<｜DSML｜parameter",
            .key_open = "<｜DSML｜parameter name=",
            .key_close = ">",
            .value_close = "</｜DSML｜parameter>",
            .marks_strings = true};
}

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
    dsml_tags(CallSyntax::dsml_v4, "<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>"),
    dsml_tags(CallSyntax::dsml_v3, "<｜DSML｜function_calls>", "</｜DSML｜function_calls>"),
};

struct NamedTags {
    CallSyntax syntax;
    std::string_view block_open, block_close;  ///< empty where each call stands alone
    std::string_view call_open, call_close;
    std::string_view name_open, name_close;
    std::string_view quote = {};  ///< if the arguments are not JSON, but have bare keys and strings with no escapes
};

inline constexpr NamedTags named_syntaxes[] = {
    {CallSyntax::gemma, "", "", "<|tool_call>", "<tool_call|>", "call:", "", "<|\"|>"},
    {CallSyntax::deepseek, "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>",
     "<｜tool▁call▁end｜>", "", "<｜tool▁sep｜>"},
    {CallSyntax::kimi, "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
     "<|tool_call_end|>", "functions.", "<|tool_call_argument_begin|>"},
};

inline const NamedTags* named_tags_of(CallSyntax syntax) {
    const NamedTags* found = std::ranges::find(named_syntaxes, syntax, &NamedTags::syntax);
    return found == std::end(named_syntaxes) ? nullptr : found;
}

/// Null for a syntax whose arguments are one object.
inline const CallTags* tags_of(CallSyntax syntax) {
    const CallTags* found = std::ranges::find(tagged_syntaxes, syntax, &CallTags::syntax);
    return found == std::end(tagged_syntaxes) ? nullptr : found;
}

}  // namespace moe::answer
