#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace moe {

struct Message {
    std::string role;  ///< Such as "system", "user" or "assistant".
    std::string content;
};

/// Turns a conversation into a prompt, as Jinja2 does under the settings of the transformers library.
/// It is immutable, so threads may share one, and copies are cheap.
///
/// The source is untrusted. Bad input, with the line, is thrown for a template that is malformed, that refuses the
/// conversation, or that passes a limit on depth, size or work.
class ChatTemplate {
public:
    /// The template sees the two texts as `bos_token` and `eos_token`.
    ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text);

    /// With `add_generation_prompt`, the text ends by opening the assistant's turn. It may begin with BOS.
    std::string render(const std::vector<Message>& messages, bool add_generation_prompt) const;

    /// `variables` is null, or an object such as `{"enable_thinking": false, "tools": [...]}`.
    std::string render(const std::vector<Message>& messages, bool add_generation_prompt,
                       const nlohmann::ordered_json& variables) const;

    /// For messages with more than a role and a text, such as tool calls. `messages` is an array.
    std::string render_json(const nlohmann::ordered_json& messages, bool add_generation_prompt,
                            const nlohmann::ordered_json& variables) const;

private:
    struct Parts;
    std::shared_ptr<const Parts> parts_;
};

}  // namespace moe
