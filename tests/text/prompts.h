// Conversations, and the text of their prompts.
#pragma once

#include "libmoe/text/chat_format.h"
#include "tests/text/toy.h"

namespace moe::test {

inline constexpr std::string_view turns = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}";

inline Json message(const char* role, const std::string& text) {
    return {{"role", role}, {"content", text}};
}

inline Json user(const std::string& text) {
    return Json::array({message("user", text)});
}

/// Each call has its id as the name of its tool too.
inline Json calling(std::initializer_list<const char*> ids) {
    Json caller = {{"role", "assistant"}};
    for (const char* id : ids) {
        caller["tool_calls"].push_back({{"id", id}, {"function", {{"name", id}, {"arguments", "{}"}}}});
    }
    return caller;
}

inline Json result_of(const char* id, const std::string& text) {
    return {{"role", "tool"}, {"tool_call_id", id}, {"content", text}};
}

inline std::string text_of(const std::vector<Token>& tokens, const Tokenizer& tokenizer) {
    std::string text;
    for (const Token token : tokens) {
        text += tokenizer.piece(token);
    }
    return text;
}

inline std::string text_of(std::string_view source, const ChatRequest& request) {
    const Tokenizer tokenizer = byte_pair().load();
    return text_of(ChatFormat(source, tokenizer).prompt_for(request).value().tokens, tokenizer);
}

}  // namespace moe::test
