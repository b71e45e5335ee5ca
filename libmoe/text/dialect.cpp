#include "libmoe/text/dialect.h"

#include <algorithm>

namespace moe {
namespace {

struct Spelling {
    CallSyntax syntax;
    std::string_view sign;  ///< in a template; the first that is found wins
    std::string_view before_name;
    std::string_view after_name;
    std::string_view second_sign = {};
};

constexpr Spelling spellings[] = {
    {CallSyntax::harmony, "<|channel|>", "<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"},
    {CallSyntax::gemma, "<|tool_call>", "<|tool_call>call:", ""},
    {CallSyntax::dsml_v3, dsml_token, "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"", "\">\n", "function_calls"},
    {CallSyntax::dsml_v4, dsml_token, "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"", "\">\n"},
    {CallSyntax::deepseek, "<｜tool▁sep｜>", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>", "<｜tool▁sep｜>"},
    {CallSyntax::kimi, "<|tool_call_begin|>", "<|tool_calls_section_begin|><|tool_call_begin|>functions.",
     ":0<|tool_call_argument_begin|>"},
    {CallSyntax::minimax, "<minimax:tool_call>", "<minimax:tool_call>\n<invoke name=\"", "\">\n"},
    {CallSyntax::glm, "<arg_key>", "<tool_call>", "\n"},
    {CallSyntax::qwen_xml, "<parameter=", "<tool_call>\n<function=", ">\n"},
    {CallSyntax::qwen_json, "<tool_call>", "<tool_call>\n{\"name\": \"", R"(", "arguments":)"},
    {CallSyntax::granite, "<|tool_call|>", R"(<|tool_call|>[{"name": ")", R"(", "arguments":)"},
};

}  // namespace

std::optional<CallSyntax> call_syntax_of(std::string_view template_source) {
    const auto mentions = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
    const Spelling* found = std::ranges::find_if(
        spellings, [&](const Spelling& each) { return mentions(each.sign) && mentions(each.second_sign); });
    return found == std::end(spellings) ? std::nullopt : std::optional(found->syntax);
}

std::string call_opening(CallSyntax syntax, std::string_view name) {
    const Spelling* found = std::ranges::find(spellings, syntax, &Spelling::syntax);
    return std::string(found->before_name).append(name).append(name.empty() ? "" : found->after_name);
}

}  // namespace moe
