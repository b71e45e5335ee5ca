// How a model marks its reasoning and its tool calls.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moe {

enum class CallSyntax {
    qwen_xml,   ///< <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
    qwen_json,  ///< <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
    glm,        ///< <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
    minimax,    ///< <minimax:tool_call><invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>...
    granite,    ///< <|tool_call|>[{"name": NAME, "arguments": {...}}]
    harmony,    ///< <|channel|>commentary to=functions.NAME<|message|>{...}
};

inline constexpr std::string_view think_open = "<think>";
inline constexpr std::string_view think_close = "</think>";

/// The tags of calls that some vocabulary has as tokens.
inline constexpr std::string_view call_tags[] = {"<tool_call>",         "</tool_call>",         "<|tool_call|>",
                                                 "<minimax:tool_call>", "</minimax:tool_call>", "<arg_key>",
                                                 "</arg_key>",          "<arg_value>",          "</arg_value>"};
inline constexpr std::string_view channel_markers[] = {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"};

/// What ends the name of a tool, in any syntax.
inline constexpr std::string_view name_ends = " \t\r\n<>\"'{}\\";

struct Dialect {
    CallSyntax calls = CallSyntax::qwen_json;
    bool has_marker_tokens = false;  ///< whether the vocabulary has the `channel_markers`

    /// As gpt-oss has. Other models reason between `think_open` and `think_close`.
    bool has_channels() const { return calls == CallSyntax::harmony; }
};

/// A template shows the model its syntax, so its source tells. Nothing if it has none of these.
std::optional<CallSyntax> call_syntax_of(std::string_view template_source);

/// The start of a call, up to its arguments. With an empty name, up to the name.
std::string call_opening(CallSyntax syntax, std::string_view name);

}  // namespace moe
