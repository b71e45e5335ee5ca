// OpenAI's Responses API, with no stored responses: a client sends the whole conversation each time.
#include <map>

#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {
namespace {

/// Those that the client runs. Tools that OpenAI's own servers would run, such as web search, are left out.
void for_each_client_tool(const Field& tools, const std::function<void(const Field& tool, const Json& group)>& visit) {
    const auto offer = [&](const Field& tool, const Json& group) {
        if (const std::string type = tool["type"].string(); type == "function" || type == "custom") {
            visit(tool, group);
        }
    };
    tools.for_each([&](const Field& tool) {
        offer(tool, nullptr);
        if (tool["type"].json() == "namespace") {
            tool["tools"].for_each([&](const Field& inner) { offer(inner, tool["name"].json()); });
        }
    });
}

/// Two namespaces may each have a tool of one name.
std::string full_name(const Json& group, const Field& name) {
    return group.is_string() ? group.get<std::string>() + "." + name.string() : name.string();
}

/// A custom tool takes free text, which becomes its one argument.
Json function_of(const Field& tool, const Json& group) {
    Json function = {{"name", full_name(group, tool["name"])}};
    function.update(members_of(tool, {"description", "parameters", "strict"}));
    if (tool["type"].json() == "custom") {
        Json input = {{"type", "string"}};
        if (const std::string grammar = tool["format"]["definition"].string(""); !grammar.empty()) {
            input["description"] = "Text in this grammar:\n" + grammar;
        }
        function["parameters"] = {{"type", "object"}, {"properties", {{"input", input}}}, {"required", {"input"}}};
    }
    return {{"type", "function"}, {"function", std::move(function)}};
}

std::string text_of_parts(const Field& parts) {
    if (!parts.is_array()) {
        return parts.string("");
    }
    std::string text;
    parts.for_each([&](const Field& part) {
        const std::string type = part["type"].string();
        part["type"].expect(type.ends_with("text") || type == "refusal",
                            "text, since images, audio and files are not read");
        text.append(text.empty() ? "" : "\n").append(part[type == "refusal" ? type : "text"].string());
    });
    return text;
}

/// The reasoning, the message and the calls of one turn are items of their own, and become one message.
void add_item(const Field& item, Json& messages) {
    const auto open_turn = [&](bool may_have_text) -> Json& {
        const bool is_open = !messages.empty() && messages.back()["role"] == "assistant" &&
                             (may_have_text || messages.back()["content"] == "");
        return is_open ? messages.back() : messages.emplace_back(Json({{"role", "assistant"}, {"content", ""}}));
    };
    const std::string type = item["type"].string("message");
    if (type == "message" && item["role"].json() == "assistant") {
        open_turn(false)["content"] = text_of_parts(item["content"]);
    } else if (type == "message") {
        messages.push_back({{"role", item["role"].string()}, {"content", text_of_parts(item["content"])}});
    } else if (type == "reasoning") {
        const std::string text = text_of_parts(item["content"]);
        open_turn(false)["reasoning_content"] = text.empty() ? text_of_parts(item["summary"]) : text;
    } else if (type == "function_call" || type == "custom_tool_call") {
        Json arguments = type == "function_call" ? item["arguments"].json() : Json({{"input", item["input"].string()}});
        open_turn(true)["tool_calls"].push_back(tool_call(
            item["call_id"].string(), full_name(item["namespace"].json(), item["name"]), std::move(arguments)));
    } else {
        item["type"].expect(
            type == "function_call_output" || type == "custom_tool_call_output",
            "a message, reasoning, or a call of the client's tools or its output, since nothing is stored");
        messages.push_back(
            {{"role", "tool"}, {"tool_call_id", item["call_id"].string()}, {"content", text_of_parts(item["output"])}});
    }
}

Json translate_response_request(const Field& body) {
    for (const char* name : {"previous_response_id", "conversation", "prompt", "background"}) {
        refuse_if_set(body[name], "the server stores no responses, so send the whole conversation as input");
    }
    refuse_if_set(body["top_logprobs"], "use /v1/chat/completions");
    Json request = members_of(body, {"max_output_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stream",
                                     "parallel_tool_calls", "reasoning", "cache_salt", "chat_template_kwargs"});
    Json messages = Json::array();
    if (const std::string instructions = body["instructions"].string(""); !instructions.empty()) {
        messages.push_back({{"role", "system"}, {"content", instructions}});
    }
    const Field input = body["input"];
    input.expect(input.is_string() || (input.is_array() && !input.json().empty()), "a string, or an array of items");
    if (input.is_string()) {
        messages.push_back({{"role", "user"}, {"content", input.json()}});
    } else {
        input.for_each([&](const Field& item) { add_item(item, messages); });
    }
    request["messages"] = std::move(messages);
    request["add_generation_prompt"] = true;
    request["response_format"] = body["text"]["format"].json();

    for_each_client_tool(body["tools"], [&](const Field& tool, const Json& group) {
        request["tools"].push_back(function_of(tool, group));
    });
    const Field choice = body["tool_choice"];
    request["tool_choice"] =
        choice.json().is_object() ? Json({{"function", {{"name", choice["name"].string()}}}}) : choice.json();
    return request;
}

class ResponsesWriter final : public AnswerWriter {
public:
    ResponsesWriter(Context context, const Json& request) : AnswerWriter(std::move(context)) {
        response_ = {{"id", "resp_" + id()},    {"object", "response"},           {"created_at", created()},
                     {"status", "in_progress"}, {"model", this->context().model}, {"output", Json::array()},
                     {"error", nullptr},        {"incomplete_details", nullptr},  {"store", false},
                     {"tools", Json::array()},  {"tool_choice", "auto"},          {"parallel_tool_calls", true}};
        const Field body(request);
        response_.update(members_of(body, {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls",
                                           "temperature", "text", "tool_choice", "tools", "top_p"}));
        for_each_client_tool(body["tools"], [&](const Field& tool, const Json& group) {
            tools_[full_name(group, tool["name"])] = {tool["name"].string(), group, tool["type"].json() == "custom"};
        });
    }

    std::string opening() override {
        const std::string created_event = event("created", {{"response", response_}});
        return created_event + pulse(0);
    }

    std::string add(int /*choice*/, const AnswerParts& parts,
                    const std::optional<TokenLogprobs>& /*logprobs*/) override {
        std::string events;
        for (const AnswerPart& part : parts) {
            if (part.kind != open_kind_) {
                events += close_text("completed");
                events += part.kind == Kind::call ? call(part) : open_text(part.kind);
            }
            if (part.kind != Kind::call) {
                item()["content"][0]["text"].get_ref<std::string&>() += part.text;
                events += text_event("delta", "delta", part.text);
            }
        }
        return events;
    }

    std::string pulse(int /*choice*/) override { return event("in_progress", {{"response", response_}}); }

    std::string ending(const std::vector<Outcome>& outcomes) override {
        const Generation::Usage& usage = outcomes.front().usage;
        const char* status = outcomes.front().was_cut_short() ? "incomplete" : "completed";
        const std::string events = close_text(status);
        response_["status"] = status;
        if (outcomes.front().was_cut_short()) {
            response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
        }
        response_["usage"] = {
            {"input_tokens", usage.prompt_tokens},
            {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", usage.generated_tokens},
            {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
            {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
        return delivery().is_streamed ? events + event(status, {{"response", response_}}) : json_text(response_);
    }

    std::string failure(const Refusal& refusal) override {
        response_["status"] = "failed";
        response_["error"] = {{"code", "server_error"}, {"message", refusal.what()}};
        return event("failed", {{"response", response_}});
    }

private:
    using Kind = AnswerPart::Kind;

    struct Tool {  // NOLINT(bugprone-exception-escape): the destructor of Json allocates
        std::string name;
        Json group;
        bool is_custom = false;
    };

    Json& item() { return response_["output"].back(); }

    std::string event(const std::string& type, const Json& fields) {
        if (!delivery().is_streamed) {
            return {};
        }
        Json whole = {{"type", "response." + type}, {"sequence_number", events_++}};
        whole.update(fields);
        return typed_event(whole);
    }

    std::string item_event(const char* stage) {
        return event(fmt::format("output_item.{}", stage),
                     {{"output_index", response_["output"].size() - 1}, {"item", item()}});
    }

    /// Of what the last item holds.
    std::string inner_event(const std::string& type, Json fields) {
        fields.update({{"item_id", item()["id"]}, {"output_index", response_["output"].size() - 1}});
        return event(type, fields);
    }

    std::string part_event(const char* stage) {
        return inner_event(fmt::format("content_part.{}", stage),
                           {{"content_index", 0}, {"part", item()["content"][0]}});
    }

    std::string text_event(const char* stage, const char* key, const Json& text) {
        return inner_event(fmt::format("{}.{}", open_kind_ == Kind::content ? "output_text" : "reasoning_text", stage),
                           {{"content_index", 0}, {key, text}, {"logprobs", Json::array()}});
    }

    std::string open_item(const char* id_start, const Json& fields) {
        Json& output = response_["output"];
        output.push_back({{"id", fmt::format("{}_{}{}", id_start, id(), output.size())}, {"status", "in_progress"}});
        item().update(fields);
        return item_event("added");
    }

    std::string open_text(Kind kind) {
        open_kind_ = kind;
        const Json none = Json::array();
        const bool is_message = kind == Kind::content;
        const std::string events =
            is_message ? open_item("msg", {{"type", "message"}, {"role", "assistant"}, {"content", none}})
                       : open_item("rs", {{"type", "reasoning"}, {"summary", none}, {"content", none}});
        item()["content"].push_back(is_message ? Json({{"type", "output_text"}, {"text", ""}, {"annotations", none}})
                                               : Json({{"type", "reasoning_text"}, {"text", ""}}));
        return events + part_event("added");
    }

    std::string close_text(const char* status) {
        if (!open_kind_) {
            return {};
        }
        item()["status"] = status;
        std::string events = text_event("done", "text", item()["content"][0]["text"]);
        events += part_event("done");
        open_kind_.reset();
        return events + item_event("done");
    }

    std::string call(const AnswerPart& part) {
        const Tool& tool = tools_.at(part.text);
        const char* key = tool.is_custom ? "input" : "arguments";
        const Json input =
            tool.is_custom ? member_of(parse_json(part.arguments, "the arguments of a call"), "input") : Json();
        const Json value = input.is_string() ? input : Json(part.arguments);
        Json fields = {{"type", tool.is_custom ? "custom_tool_call" : "function_call"},
                       {"call_id", fmt::format("call_{}{}", id(), response_["output"].size())},
                       {"name", tool.name},
                       {key, ""}};
        if (!tool.group.is_null()) {
            fields["namespace"] = tool.group;
        }
        const std::string type = tool.is_custom ? "custom_tool_call_input" : "function_call_arguments";
        std::string events = open_item(tool.is_custom ? "ctc" : "fc", fields);
        events += inner_event(type + ".delta", {{"delta", value}});
        events += inner_event(type + ".done", {{key, value}, {"name", tool.name}});
        item().update({{key, value}, {"status", "completed"}});
        return events + item_event("done");
    }

    Json response_;
    std::map<std::string, Tool> tools_;  ///< by the name that the model knows
    std::optional<Kind> open_kind_;      ///< of the last item, while its text may grow
    int events_ = 0;
};

std::unique_ptr<AnswerWriter> make_responses_writer(AnswerWriter::Context context, const Json& request) {
    return std::make_unique<ResponsesWriter>(std::move(context), request);
}

}  // namespace

const Protocol openai_responses = {translate_response_request, make_responses_writer, ErrorShape::openai};

}  // namespace moe::program::server
