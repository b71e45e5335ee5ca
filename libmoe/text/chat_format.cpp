#include "libmoe/text/chat_format.h"

#include "libmoe/core/error.h"
#include "libmoe/text/advice.h"
#include "libmoe/text/messages.h"

namespace moe {
namespace {

bool ends_in_reasoning(std::string_view prompt) {
    return prompt.substr(0, prompt.find_last_not_of(" \n") + 1).ends_with(think_open);
}

/// Granite's template leaves it to the caller to spell earlier calls.
void spell_granites_calls(Json& message) {
    Json calls;
    for (const Json& call : member_of(message, "tool_calls")) {
        calls.push_back(call["function"]);
    }
    if (!calls.empty()) {
        message["content"].get_ref<std::string&>().append("<|tool_call|>").append(json_text(calls));
    }
}

void check_offered(const std::string& name, const Json& tools) {
    const auto fits = [&](const Json& tool) { return name.empty() || tool["function"]["name"] == name; };
    if (std::none_of(tools.begin(), tools.end(), fits)) {
        throw bad_input("tool_choice asks for {}, which tools does not offer",
                        name.empty() ? "a call" : describe_json(name));
    }
}

}  // namespace

Json shielded(const Json& value, const Tokenizer& tokenizer) {
    if (!value.is_structured()) {
        return value.is_string() ? Json(tokenizer.shield(value.get_ref<const std::string&>())) : value;
    }
    Json result(value.type());
    for (const auto& item : value.items()) {
        if (value.is_array()) {
            result.push_back(shielded(item.value(), tokenizer));
        } else {
            result[tokenizer.shield(item.key())] = shielded(item.value(), tokenizer);
        }
    }
    return result;
}

ChatFormat::ChatFormat(std::string_view template_source, Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      template_(template_with_tokens(template_source, tokenizer_)),
      dialect_(dialect_of(template_source)),
      renders_calls_(template_source.find("tool_calls") != std::string_view::npos),
      takes_late_system_(shows_late_system()) {}

/// Some templates refuse such a message, and others drop it without a word.
bool ChatFormat::shows_late_system() const try {
    const std::string sign = "a late instruction";
    return template_.render({{"user", "a"}, {"assistant", "b"}, {"system", sign}, {"user", "c"}}, true).find(sign) !=
           std::string::npos;
} catch (const Error&) {
    return false;
}

std::optional<Prompt> ChatFormat::prompt_for(const ChatRequest& request, size_t most_tokens) const {
    Json messages = shielded(normalised_messages(request.messages, dialect_, takes_late_system_), tokenizer_);
    if (dialect_.calls == CallSyntax::granite && !renders_calls_) {
        std::for_each(messages.begin(), messages.end(), spell_granites_calls);
    }
    const Json tools = normalised_tools(request.tools, dialect_);
    Json variables = shielded(request.variables, tokenizer_);
    if (!tools.is_null()) {
        variables["tools"] = shielded(tools, tokenizer_);
    }
    std::string text = template_.render_json(messages, true, variables);

    const bool is_reasoning = ends_in_reasoning(text);
    AnswerParser parser(dialect_, tools, is_reasoning);
    AnswerParts opening;
    if (request.forced_tool) {
        check_offered(*request.forced_tool, tools);
        const std::string name =
            tools.size() == 1 ? tools[0]["function"]["name"].get<std::string>() : *request.forced_tool;
        const std::string lead = is_reasoning ? fmt::format("\n{}\n\n", think_close) : "";
        opening = parser.push(lead + call_opening(dialect_.calls, name));
        text += lead + call_opening(dialect_.calls, tokenizer_.shield(name));
    }
    if (tokenizer_.fewest_tokens(text) > most_tokens) {
        return std::nullopt;
    }
    std::vector<Token> tokens = tokenizer_.encode_shielded(text);
    ensure_bos(tokens, tokenizer_);
    return Prompt{std::move(tokens), std::move(parser), std::move(opening)};
}

}  // namespace moe
