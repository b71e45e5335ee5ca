// What a chat template can show. Some refuse what they cannot, and others drop it without a word.
#pragma once

#include <vector>

#include "libmoe/json/json.h"
#include "libmoe/text/chat_template.h"
#include "libmoe/text/dialect.h"

namespace moe {

/// In ascending order. They are OpenAI's, with Anthropic's "max".
inline constexpr std::string_view effort_levels[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

struct TemplateTraits {
    bool shows_system = true;
    bool shows_late_system = true;
    bool needs_user = false;   ///< at least one message of the user's
    bool alternates = false;   ///< the user first, and then the assistant and the user in turn
    bool shows_tools = false;  ///< in a syntax that `AnswerParser` reads
    bool shows_calls = false;
    bool shows_several_calls = false;  ///< of one message
    bool shows_results = false;
    bool has_thinking_switch = false;  ///< `enable_thinking`
    bool has_think_tags = false;
    CallSyntax calls = CallSyntax::qwen_json;
    std::vector<std::string_view> efforts = {};  ///< the levels that it takes as `reasoning_effort`

    /// Of two that are as near, the higher. Anything but a level stays as it is.
    std::string nearest_effort(const std::string& level) const;
};

/// Finds them out by rendering small conversations.
TemplateTraits traits_of(const ChatTemplate& chat, std::string_view source);

/// Rewrites shielded messages, with their results in order, so that the template shows all of them. If it cannot show
/// the tools, they are offered in the system message, and calls and results become text in the same JSON form.
Json fitted_messages(Json messages, const Json& tools, const TemplateTraits& traits);

}  // namespace moe
