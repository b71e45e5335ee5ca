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
    gemma,      ///< <|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>}<tool_call|>
    deepseek,  ///< <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{...}<｜tool▁call▁end｜>...
    kimi,     ///< <|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{...}...
    dsml_v3,  ///< as MiniMax, with ｜DSML｜ in each tag and an attribute that marks strings
    dsml_v4,  ///< the same, in a block of another name
};

inline constexpr std::string_view think_open = "<think>";
inline constexpr std::string_view think_close = "</think>";

struct ThinkTags {
    std::string_view open = think_open;
    std::string_view close = think_close;

    /// Whether a token with this text is a part of them.
    constexpr bool has(std::string_view token) const {
        return token == close || token == open.substr(0, open.find('>') + 1);
    }
};

inline constexpr ThinkTags gemma_think_tags = {"<|channel>thought", "<channel|>"};
/// DeepSeek's token stands within tags.
inline constexpr std::string_view dsml_token = "｜DSML｜";

/// The tags of calls that some vocabulary has as tokens.
inline constexpr std::string_view call_tags[] = {
    "<tool_call>", "</tool_call>", "<|tool_call|>", "<minimax:tool_call>", "</minimax:tool_call>", "<arg_key>",
    "</arg_key>", "<arg_value>", "</arg_value>",
    // Gemma's, DeepSeek's and Kimi's.
    "<|tool_call>", "<tool_call|>", "<|\"|>", dsml_token, "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>",
    "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>", "<|tool_calls_section_begin|>",
    "<|tool_calls_section_end|>", "<|tool_call_begin|>", "<|tool_call_end|>", "<|tool_call_argument_begin|>"};
inline constexpr std::string_view channel_markers[] = {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"};

/// What ends the name of a tool, in any syntax.
inline constexpr std::string_view name_ends = " \t\r\n<>\"'{}\\";

struct Dialect {
    CallSyntax calls = CallSyntax::qwen_json;
    bool has_marker_tokens = false;  ///< whether the vocabulary has the `channel_markers`

    /// As gpt-oss has. Other models reason between tags.
    bool has_channels() const { return calls == CallSyntax::harmony; }
    ThinkTags think_tags() const { return calls == CallSyntax::gemma ? gemma_think_tags : ThinkTags(); }
};

/// A template shows the model its syntax, so its source tells. Nothing if it has none of these.
std::optional<CallSyntax> call_syntax_of(std::string_view template_source);

/// The start of a call, up to its arguments. With an empty name, up to the name.
std::string call_opening(CallSyntax syntax, std::string_view name);

}  // namespace moe
