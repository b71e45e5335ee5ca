#include "libmoe/text/shielding.h"

#include "libmoe/text/dialect.h"

namespace moe {
namespace {

/// Only control tokens are shielded, and of those not the tags of reasoning and of calls.
std::string with_markup_kept(std::string_view text, const Tokenizer& tokenizer) {
    std::string result;
    size_t start = 0;
    for (size_t place = text.find('<'); place != std::string_view::npos; place = text.find('<', place + 1)) {
        const auto keep = [&](std::string_view tag) {
            if (text.substr(place).starts_with(tag)) {
                result.append(tokenizer.shield(text.substr(start, place - start), Shield::control_tokens)).append(tag);
                start = place + tag.size();
            }
        };
        keep(think_open);
        keep(think_close);
        std::ranges::for_each(call_tags, keep);
    }
    return result + tokenizer.shield(text.substr(start), Shield::control_tokens);
}

}  // namespace

Json shielded(const Json& value, const Tokenizer& tokenizer) {
    if (!value.is_structured()) {
        return value.is_string() ? Json(tokenizer.shield(value.get_ref<const std::string&>(), Shield::added_tokens))
                                 : value;
    }
    Json result(value.type());
    for (const auto& item : value.items()) {
        if (value.is_array()) {
            result.push_back(shielded(item.value(), tokenizer));
        } else {
            result[tokenizer.shield(item.key(), Shield::added_tokens)] = shielded(item.value(), tokenizer);
        }
    }
    return result;
}

Json shielded_messages(const Json& messages, const Tokenizer& tokenizer) {
    // gpt-oss's markup is never a part of a message's text.
    const bool has_inline_markup = !tokenizer.special("<|channel|>");
    Json result = shielded(messages, tokenizer);
    for (size_t index = 0; has_inline_markup && index < messages.size(); ++index) {
        for (const char* key : {"content", "reasoning_content"}) {
            const Json& text = member_of(messages[index], key);
            if (member_of(messages[index], "role") == "assistant" && text.is_string()) {
                result[index][key] = with_markup_kept(text.get_ref<const std::string&>(), tokenizer);
            }
        }
    }
    return result;
}

}  // namespace moe
