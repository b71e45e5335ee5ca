#include <fmt/format.h>

#include "libmoe/text/messages.h"
#include "libmoe/text/template_traits.h"

namespace moe {
namespace {

std::string& content_of(Json& message) {
    return message["content"].get_ref<std::string&>();
}

/// DeepSeek's templates before V3.2 show calls, and leave the offer to the caller.
std::string spelt_call(const Json& function, CallSyntax syntax) {
    if (syntax == CallSyntax::deepseek) {
        return call_opening(syntax, function["name"].get<std::string>()) + json_text(function["arguments"]) +
               "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
    }
    return "<tool_call>\n" + json_text(function) + "\n</tool_call>";
}

void offer_in_system_message(Json& messages, const Json& tools, CallSyntax syntax) {
    std::string offer = "These tools are available:\n";
    for (const Json& tool : tools) {
        offer += json_text(tool["function"]) + "\n";
    }
    offer += "\nTo call one, end your message with\n";
    offer += syntax == CallSyntax::deepseek
                 ? spelt_call({{"name", "NAME"}, {"arguments", {{"KEY", "VALUE"}}}}, syntax)
                 : "<tool_call>\n{\"name\": \"NAME\", \"arguments\": {\"KEY\": \"VALUE\"}}\n</tool_call>";
    offer += "\nIf you need none, answer the user in plain words.";
    if (messages.empty() || messages[0]["role"] != "system") {
        messages.insert(messages.begin(), Json{{"role", "system"}, {"content", ""}});
    }
    add_paragraph(messages[0], offer);
}

void spell_calls(Json& message, CallSyntax syntax) {
    Json calls;
    for (const Json& call : message["tool_calls"]) {
        calls.push_back(call["function"]);
    }
    message.erase("tool_calls");
    std::string& content = content_of(message);
    if (syntax == CallSyntax::granite) {
        content += "<|tool_call|>" + json_text(calls);
        return;
    }
    for (const Json& call : calls) {
        content += (content.empty() ? "" : "\n") + spelt_call(call, syntax);
    }
}

/// Each call gets a message of its own, followed by its result.
Json one_call_to_a_message(Json messages) {
    Json result = Json::array();
    for (size_t index = 0; index < messages.size();) {
        Json message = std::move(messages[index++]);
        if (!message.contains("tool_calls")) {
            result.push_back(std::move(message));
            continue;
        }
        for (Json& call : std::exchange(message["tool_calls"], {})) {
            message["tool_calls"] = Json::array({std::move(call)});
            result.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
            if (index < messages.size() && messages[index]["role"] == "tool") {
                result.push_back(std::move(messages[index++]));
            }
        }
    }
    return result;
}

/// gpt-oss's template has another name for reasoning. It has one place for what precedes a call, and will not choose.
void rename_reasoning(Json& message) {
    if (message.contains("reasoning_content") && (!message.contains("tool_calls") || message["content"] == "")) {
        message["thinking"] = Json(message["reasoning_content"]);
    }
    message.erase("reasoning_content");
}

/// Kimi's templates show a call's id in place of its name. Each call's result follows it, in the same order.
void number_calls(Json& messages) {
    std::vector<std::string> ids;
    size_t answered = 0;
    for (Json& message : messages) {
        if (message.contains("tool_calls")) {
            answered = ids.size();
            for (Json& call : message["tool_calls"]) {
                ids.push_back(fmt::format("functions.{}:{}", call["function"]["name"].get<std::string>(), ids.size()));
                call["id"] = ids.back();
            }
        } else if (message["role"] == "tool" && answered < ids.size()) {
            message["tool_call_id"] = ids[answered++];
        }
    }
}

/// Gives each message a role that the template shows in that place.
Json with_known_roles(Json messages, const TemplateTraits& traits) {
    Json result = Json::array();
    bool follows_result = false;
    for (Json& message : messages) {
        const bool is_spelt_result = message["role"] == "tool" && !traits.shows_results;
        if (is_spelt_result) {
            message = {{"role", "user"}, {"content", "<tool_response>\n" + content_of(message) + "\n</tool_response>"}};
        }
        // A late one stays in its place, since moving it to the front would spoil all that is cached.
        if (message["role"] == "system" && !(result.empty() ? traits.shows_system : traits.shows_late_system)) {
            message["role"] = "user";
        }
        const bool repeats_role = !result.empty() && result.back()["role"] == message["role"] &&
                                  message["role"] != "tool" && !message.contains("tool_calls");
        if (repeats_role && (traits.alternates || (is_spelt_result && follows_result))) {
            add_paragraph(result.back(), content_of(message));
        } else {
            result.push_back(std::move(message));
        }
        follows_result = is_spelt_result;
    }
    return result;
}

void supply_user(Json& messages, const TemplateTraits& traits) {
    const auto is_users = [](const Json& message) { return message["role"] == "user"; };
    const auto first = messages.begin() + (!messages.empty() && messages[0]["role"] == "system" ? 1 : 0);
    const bool begins_with_user = first != messages.end() && is_users(*first);
    if ((traits.alternates && !begins_with_user) ||
        (traits.needs_user && std::none_of(first, messages.end(), is_users))) {
        messages.insert(first, Json{{"role", "user"}, {"content", ""}});
    }
}

}  // namespace

Json fitted_messages(Json messages, const Json& tools, const TemplateTraits& traits) {
    if (!tools.empty() && !traits.shows_tools) {
        offer_in_system_message(messages, tools, traits.calls);
    }
    if (traits.shows_calls && !traits.shows_several_calls) {
        messages = one_call_to_a_message(std::move(messages));
    }
    if (traits.calls == CallSyntax::kimi) {
        number_calls(messages);
    }
    for (Json& message : messages) {
        if (!traits.shows_calls && message.contains("tool_calls")) {
            spell_calls(message, traits.calls);
        }
        if (traits.calls == CallSyntax::harmony) {
            rename_reasoning(message);
        }
    }
    messages = with_known_roles(std::move(messages), traits);
    supply_user(messages, traits);
    return messages;
}

}  // namespace moe
