#include "libmoe/text/chat_format.h"

#include "core/error.h"
#include "libmoe/text/answer/unread.h"
#include "libmoe/text/constraint.h"
#include "libmoe/text/messages.h"
#include "libmoe/text/model_defaults.h"
#include "libmoe/text/shielding.h"
#include "libmoe/text/tool_results.h"

namespace moe {
namespace {

using Start = AnswerParser::Start;
using Opening = ChatRequest::Opening;

bool ends_in_reasoning(std::string_view prompt, const Dialect& dialect) {
    return answer::trimmed(prompt).ends_with(dialect.think_tags().open);
}

std::string reasoning_end_of(const Dialect& dialect) {
    return dialect.calls == CallSyntax::gemma ? "\n<channel|>" : "\n</think>\n\n";
}

std::string_view after_reasoning(std::string_view content) {
    const size_t close = content.rfind(think_close);
    return close == std::string_view::npos ? content : content.substr(close + think_close.size());
}

/// Counts only what every template shows, and stops at the limit. So what is far too long is never rendered.
bool may_fit(const Json& messages, const Tokenizer& tokenizer, size_t max_tokens) {
    constexpr size_t least_markup_tokens = 2;  // of a message or a call
    std::vector<std::string_view> texts;
    size_t bytes = 0;
    for (const Json& message : messages) {
        const auto& content = message["content"].get_ref<const std::string&>();
        texts.push_back(answer::trimmed(message["role"] == "assistant" ? after_reasoning(content) : content));
        for (const Json& call : member_of(message, "tool_calls")) {
            texts.push_back(call["function"]["name"].get_ref<const std::string&>());
        }
        bytes += content.size();
    }
    size_t count = texts.size() * least_markup_tokens;
    if (count + bytes <= max_tokens) {
        return true;
    }
    return count <= max_tokens && std::ranges::all_of(texts, [&](std::string_view text) {
               const auto tokens = tokenizer.encode_within(text, true, max_tokens - count);
               count += tokens ? tokens->size() : 0;
               return tokens.has_value();
           });
}

/// The reasoning of a message that ends inside it.
std::optional<std::string> open_reasoning_of(const Json& message) {
    const std::string_view content = message["content"].get_ref<const std::string&>();
    if (answer::trimmed(content).starts_with(think_open) && after_reasoning(content) == content) {
        const std::string_view reasoning = content.substr(content.find(think_open) + think_open.size());
        return std::string(reasoning.substr(reasoning.starts_with('\n') ? 1 : 0));
    }
    return content.empty() ? std::optional(message.value("reasoning_content", "")) : std::nullopt;
}

Json callable_tools(const Json& tools, const std::optional<std::string>& forced) {
    Json callable;
    for (const Json& tool : tools) {
        if (!forced || forced->empty() || tool["function"]["name"] == *forced) {
            callable.push_back(tool);
        }
    }
    if (forced && callable.empty()) {
        throw bad_input("tool_choice asks for {}, which tools does not offer",
                        forced->empty() ? "a call" : describe_json(*forced));
    }
    return callable;
}

}  // namespace

ChatFormat::ChatFormat(std::string_view template_source, Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      template_(template_with_tokens(template_source, tokenizer_)),
      traits_(traits_of(template_, template_source)),
      dialect_{traits_.calls, std::ranges::all_of(channel_markers, [&](std::string_view marker) {
                   return tokenizer_.special(marker).has_value();
               })} {}

Json ChatFormat::variables_for(const ChatRequest& request) const {
    Json variables = Json::object();
    if (request.effort) {
        variables["enable_thinking"] = request.effort != "none";
        if (request.effort != "none" || !traits_.has_thinking_switch) {
            variables["reasoning_effort"] = *request.effort;
        }
    }
    if (!request.variables.is_null()) {
        variables.update(shielded(request.variables, tokenizer_));
    }
    if (const Json& effort = member_of(variables, "reasoning_effort"); effort.is_string()) {
        variables["reasoning_effort"] = traits_.nearest_effort(effort);
    }
    return variables;
}

std::string ChatFormat::render(Json messages, const Json& tools, Json variables, bool opens_turn) const {
    messages = fitted_messages(std::move(messages), tools, traits_);
    if (tools.empty() || !traits_.shows_tools) {
        return template_.render_json(messages, opens_turn, variables);
    }
    try {
        variables["tools"] = tools;
        return template_.render_json(messages, opens_turn, variables);
    } catch (const Error&) {  // Templates expect less of a schema than it may hold.
        variables["tools"] = plainer_tools(tools);
        return template_.render_json(messages, opens_turn, variables);
    }
}

ChatFormat::Rendering ChatFormat::open_answer(Json messages, const Json& tools, const ChatRequest& request) const {
    const Json last = messages.back();
    const bool continues =
        request.opening != Opening::new_turn && last["role"] == "assistant" && !last.contains("tool_calls");
    const std::optional<std::string> reasoning = continues ? open_reasoning_of(last) : std::nullopt;
    Json shown = shielded_messages(std::exchange(messages, {}), tokenizer_);
    const Json shown_tools = shielded(tools, tokenizer_);

    if (continues && !reasoning) {  // The template writes the message as it always does, and the prompt is cut there.
        constexpr std::string_view cut_mark = "\uFDD1";
        shown.back()["content"].get_ref<std::string&>() += cut_mark;
        std::string text = render(std::move(shown), shown_tools, variables_for(request), false);
        if (text.rfind(cut_mark) == std::string::npos) {
            throw bad_input("the chat template leaves out the last message, so it cannot be continued");
        }
        text.erase(text.rfind(cut_mark));
        return {std::move(text), Start::content,
                std::string(after_reasoning(last["content"].get_ref<const std::string&>()))};
    }
    if (continues) {
        shown.erase(shown.size() - 1);
    }
    std::string text =
        render(std::move(shown), shown_tools, variables_for(request), continues || request.opening != Opening::none);
    if (reasoning.value_or("").empty()) {
        const Start start = ends_in_reasoning(text, dialect_) ? Start::reasoning : Start::turn;
        return {std::move(text), start};
    }
    text += dialect_.has_channels()             ? "<|channel|>analysis<|message|>"
            : ends_in_reasoning(text, dialect_) ? ""
                                                : std::string(dialect_.think_tags().open) + "\n";
    return {text + tokenizer_.shield(*reasoning), Start::reasoning, *reasoning};
}

std::optional<Prompt> ChatFormat::prompt_for(const ChatRequest& request, size_t max_tokens) const {
    Json messages = normalised_messages(request.messages);
    const Json tools = normalised_tools(request.tools);
    const Json callable = callable_tools(tools, request.forced_tool);
    if (!may_fit(messages, tokenizer_, max_tokens)) {
        return std::nullopt;
    }
    auto [text, start, begun] = open_answer(with_results_in_order(std::move(messages)), tools, request);

    if (request.forced_tool) {
        const std::string name = callable.size() == 1 ? callable[0]["function"]["name"].get<std::string>() : "";
        const std::string lead = dialect_.has_channels()     ? (start == Start::turn ? "" : "<|end|><|start|>assistant")
                                 : start == Start::reasoning ? reasoning_end_of(dialect_)
                                 : start == Start::content   ? "\n"
                                                             : "";
        begun += lead + call_opening(dialect_.calls, name);
        text += lead + call_opening(dialect_.calls, tokenizer_.shield(name, Shield::added_tokens));
    }
    std::optional<std::vector<Token>> tokens = tokenizer_.encode_shielded_within(text, max_tokens);
    if (!tokens) {
        return std::nullopt;
    }
    ensure_bos(*tokens, tokenizer_);
    AnswerParser parser(dialect_, callable, start);
    parser.skip(begun);
    Prompt prompt = {std::move(*tokens), std::move(parser), request.forced_tool.has_value()};
    if (request.schema || !callable.empty()) {
        const bool may_reason = traits_.has_think_tags && request.effort != "none";
        prompt.constraint = std::make_shared<Constraint>(
            tokenizer_,
            constraints::AnswerShape{dialect_, start, may_reason, callable, prompt.needs_call, request.schema}, begun);
    }
    prompt.reasoning_end = tokenizer_.encode(
        dialect_.has_channels() ? "<|end|><|start|>assistant<|channel|>final<|message|>" : reasoning_end_of(dialect_),
        true);
    return prompt;
}

std::shared_ptr<Constraint> constraint_of_text(const Field& schema, const Tokenizer& tokenizer) {
    return std::make_shared<Constraint>(tokenizer,
                                        constraints::AnswerShape{{}, Start::content, false, Json(), false, schema}, "");
}

}  // namespace moe
