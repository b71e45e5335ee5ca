// Anthropic's Messages API.
#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {
namespace {

void add_line(std::string& text, std::string_view more) {
    text.append(text.empty() || more.empty() ? "" : "\n").append(more);
}

std::string text_of_block(const Field& block) {
    const std::string type = block["type"].string();
    if (type == "document" && block["source"]["type"].json() == "text") {
        return block["source"]["data"].string();
    }
    block["type"].expect(type == "text",
                         "text, thinking, tool_use or tool_result, since images and files are not read");
    const std::string text = block["text"].string();
    // Claude Code sends a block that differs in every request, which would keep any prefix from being reused.
    return text.starts_with("x-anthropic-billing-header:") ? "" : text;
}

std::string text_of_blocks(const Field& blocks) {
    if (!blocks.is_array()) {
        return blocks.string("");
    }
    std::string text;
    blocks.for_each([&](const Field& block) { add_line(text, text_of_block(block)); });
    return text;
}

/// The results of tools become messages of their own, before the rest.
void add_message(const Field& source, Json& messages) {
    Json message = {{"role", source["role"].string()}};
    const Field content = source["content"];
    std::string text = content.is_array() ? "" : content.string();
    std::string reasoning;
    bool has_results = false;
    for (const Field& block : content.is_array() ? content.items() : std::vector<Field>()) {
        const std::string type = block["type"].string();
        if (type == "thinking" || type == "redacted_thinking") {
            add_line(reasoning, block["thinking"].string(""));
        } else if (type == "tool_use") {
            message["tool_calls"].push_back(
                tool_call(block["id"].string(), block["name"].string(), block["input"].json()));
        } else if (type == "tool_result") {
            const char* lead = block["is_error"].boolean(false) ? "Error: " : "";
            messages.push_back({{"role", "tool"},
                                {"tool_call_id", block["tool_use_id"].string()},
                                {"content", lead + text_of_blocks(block["content"])}});
            has_results = true;
        } else {
            add_line(text, text_of_block(block));
        }
    }
    if (!has_results || !text.empty()) {
        message["content"] = std::move(text);
        message["reasoning_content"] = std::move(reasoning);
        messages.push_back(std::move(message));
    }
}

/// Tools that Anthropic's own servers would run have no schema, and are left out.
void add_anthropic_tools(const Field& body, Json& request) {
    body["tools"].for_each([&](const Field& tool) {
        if (tool["type"].string("custom") == "custom") {
            Json function = members_of(tool, {"name", "description", "strict"});
            function["parameters"] = tool["input_schema"].json();
            request["tools"].push_back({{"type", "function"}, {"function", std::move(function)}});
        }
    });
    const Field choice = body["tool_choice"];
    const std::string type = choice["type"].string("auto");
    choice["type"].expect(type == "auto" || type == "none" || type == "any" || type == "tool",
                          "auto, none, any or tool");
    request["tool_choice"] = type == "tool"  ? Json({{"function", {{"name", choice["name"].string()}}}})
                             : type == "any" ? Json("required")
                                             : Json(type);
    request["parallel_tool_calls"] = !choice["disable_parallel_tool_use"].boolean(false);
}

Json translate_messages(const Field& body) {
    Json request = members_of(body, {"max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stream",
                                     "thinking", "cache_salt", "chat_template_kwargs"});
    Json messages = Json::array();
    if (const std::string system = text_of_blocks(body["system"]); !system.empty()) {
        messages.push_back({{"role", "system"}, {"content", system}});
    }
    body["messages"].expect(!body["messages"].json().empty(), "an array of at least one message");
    body["messages"].for_each([&](const Field& message) { add_message(message, messages); });
    request["messages"] = std::move(messages);
    request["stop"] = body["stop_sequences"].json();
    request["json_schema"] = body["output_config"]["format"].or_else(body["output_format"])["schema"].json();
    add_anthropic_tools(body, request);

    // Unless they ask for thinking, clients expect the first block to be the answer.
    const bool thinks = body["thinking"]["type"].string("disabled") != "disabled";
    request["enable_thinking"] = request["include_reasoning"] = thinks;
    request["reasoning_effort"] = body["output_config"]["effort"].json();
    return request;
}

class AnthropicWriter final : public AnswerWriter {
public:
    using AnswerWriter::AnswerWriter;

    std::string opening() override {
        return event(
            {{"type", "message_start"}, {"message", message_with({.prompt_tokens = context().prompt_tokens})}});
    }

    std::string add(int /*choice*/, const AnswerParts& parts,
                    const std::optional<TokenLogprobs>& /*logprobs*/) override {
        std::string events;
        for (const AnswerPart& part : parts) {
            if (part.kind != open_kind_ || part.kind == Kind::call) {
                events += close_block();
                events += open_block(part);
            }
            const char* key = part.kind == Kind::reasoning ? "thinking" : "text";
            if (part.kind == Kind::call) {
                blocks_.back()["input"] = parse_json(part.arguments, "the arguments of a call");
                events += delta({{"type", "input_json_delta"}, {"partial_json", part.arguments}});
            } else {
                blocks_.back()[key].get_ref<std::string&>() += part.text;
                events += delta({{"type", std::string(key) + "_delta"}, {key, part.text}});
            }
        }
        return events;
    }

    std::string pulse(int /*choice*/) override { return event({{"type", "ping"}}); }

    std::string ending(const std::vector<Outcome>& outcomes) override {
        const Outcome& outcome = outcomes.front();
        using Reason = Generation::Reason;
        const char* reason = outcome.reason == Reason::tool_calls     ? "tool_use"
                             : outcome.reason == Reason::length       ? "max_tokens"
                             : outcome.reason == Reason::context_full ? "model_context_window_exceeded"
                             : outcome.stop_string.empty()            ? "end_turn"
                                                                      : "stop_sequence";
        const Json stop = {{"stop_reason", reason},
                           {"stop_sequence", outcome.stop_string.empty() ? Json() : Json(outcome.stop_string)}};
        Json message = message_with(outcome.usage);
        message.update(stop);
        if (!delivery().is_streamed) {
            return json_text(message);
        }
        return close_block() + event({{"type", "message_delta"}, {"delta", stop}, {"usage", message["usage"]}}) +
               event({{"type", "message_stop"}});
    }

    std::string failure(const Refusal& refusal) override { return event(refusal.body(ErrorShape::anthropic)); }

private:
    using Kind = AnswerPart::Kind;

    std::string event(const Json& data) const { return delivery().is_streamed ? typed_event(data) : ""; }

    std::string delta(const Json& change) const {
        return event({{"type", "content_block_delta"}, {"index", blocks_.size() - 1}, {"delta", change}});
    }

    std::string open_block(const AnswerPart& part) {
        open_kind_ = part.kind;
        if (part.kind == Kind::call) {
            blocks_.push_back({{"type", "tool_use"},
                               {"id", fmt::format("toolu_{}{}", id(), blocks_.size())},
                               {"name", part.text},
                               {"input", Json::object()}});
        } else if (part.kind == Kind::reasoning) {
            blocks_.push_back({{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
        } else {
            blocks_.push_back({{"type", "text"}, {"text", ""}});
        }
        return event(
            {{"type", "content_block_start"}, {"index", blocks_.size() - 1}, {"content_block", blocks_.back()}});
    }

    std::string close_block() {
        const bool is_open = std::exchange(open_kind_, std::nullopt).has_value();
        return is_open ? event({{"type", "content_block_stop"}, {"index", blocks_.size() - 1}}) : "";
    }

    /// Its count of input tokens leaves out those that were cached.
    Json message_with(const Generation::Usage& usage) const {
        return {{"id", "msg_" + id()},
                {"type", "message"},
                {"role", "assistant"},
                {"model", context().model},
                {"content", blocks_},
                {"stop_reason", nullptr},
                {"stop_sequence", nullptr},
                {"usage",
                 {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
                  {"cache_read_input_tokens", usage.cached_tokens},
                  {"cache_creation_input_tokens", 0},
                  {"output_tokens", usage.generated_tokens}}}};
    }

    Json blocks_ = Json::array();
    std::optional<Kind> open_kind_;
};

std::unique_ptr<AnswerWriter> make_anthropic_writer(AnswerWriter::Context context, const Json& /*request*/) {
    return std::make_unique<AnthropicWriter>(std::move(context));
}

}  // namespace

const Protocol anthropic_messages = {translate_messages, make_anthropic_writer, ErrorShape::anthropic};

}  // namespace moe::program::server
