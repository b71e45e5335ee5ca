// How a model marks its reasoning and its tool calls.
#pragma once

#include <string>
#include <string_view>

namespace moe {

enum class CallSyntax {
    none,
    qwen_xml,   ///< <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
    qwen_json,  ///< <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
    glm,        ///< <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
    minimax,    ///< <minimax:tool_call><invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>...
    granite,    ///< <|tool_call|>[{"name": NAME, "arguments": {...}}]
    harmony,    ///< <|channel|>commentary to=functions.NAME<|message|>{...}
};

inline constexpr std::string_view think_open = "<think>";
inline constexpr std::string_view think_close = "</think>";

struct Dialect {
    CallSyntax calls = CallSyntax::none;
    bool has_channels = false;  ///< as gpt-oss has; other models reason between `think_open` and `think_close`
};

/// A template shows the model its syntax, so its source tells.
Dialect dialect_of(std::string_view template_source);

/// The start of a call, up to its arguments. With an empty name, up to the name.
std::string call_opening(CallSyntax syntax, std::string_view name);

}  // namespace moe
