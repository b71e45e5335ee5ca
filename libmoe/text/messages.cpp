#include "libmoe/text/messages.h"

#include "libmoe/core/error.h"
#include "libmoe/text/answer/call_reader.h"

namespace moe {
namespace {

/// A value of the request, with its path for errors.
struct Field {
    const Json& value;
    std::string path;

    Field operator[](std::string_view key) const {
        expect(value.is_object(), "an object");
        return {member_of(value, key), fmt::format("{}.{}", path, key)};
    }

    void expect(bool holds, std::string_view expected) const {
        if (!holds) {
            throw bad_input("{} is {}; expected {}", path, describe_json(value), expected);
        }
    }

    const std::string& text() const {
        expect(value.is_string(), "a string");
        return value.get_ref<const std::string&>();
    }

    std::string text_or_empty() const { return value.is_null() ? "" : text(); }

    /// Null counts as an empty array.
    template <class Visitor>
    void for_each(const Visitor& visit) const {
        expect(value.is_array() || value.is_null(), "an array");
        for (size_t index = 0; index < value.size(); ++index) {
            visit(Field{value[index], fmt::format("{}[{}]", path, index)});
        }
    }
};

void require_calls(const Field& field, Dialect dialect) {
    if (dialect.calls == CallSyntax::none) {
        throw bad_input(
            "{} cannot be used: the chat template has no syntax for tool calls that is supported (those of Qwen, GLM, "
            "MiniMax, gpt-oss and Granite are)",
            field.path);
    }
}

std::string text_of_content(const Field& content) {
    if (!content.value.is_array()) {
        content.expect(content.value.is_string(), "a string or an array of parts");
        return content.text();
    }
    std::string text;
    content.for_each([&](const Field& part) {
        const std::string& type = part["type"].text();
        part["type"].expect(type == "text" || type == "refusal",
                            "\"text\", since images, audio and files are not read");
        text += part[type].text();
    });
    return text;
}

/// A call that was cut short comes back with arguments that are not JSON, which must not end the conversation.
Json arguments_of(const Field& arguments) {
    if (arguments.value.is_object()) {
        return arguments.value;
    }
    const std::string text = arguments.text_or_empty();
    const Json parsed = try_json(text).value_or(nullptr);
    return parsed.is_object() ? parsed : text.empty() ? Json::object() : Json({{"arguments", text}});
}

void add_assistants_fields(const Field& source, Dialect dialect, Json& message) {
    source["tool_calls"].for_each([&](const Field& call) {
        require_calls(call, dialect);
        const Json function = {{"name", call["function"]["name"].text()},
                               {"arguments", arguments_of(call["function"]["arguments"])}};
        message["tool_calls"].push_back(
            {{"id", call["id"].text_or_empty()}, {"type", "function"}, {"function", function}});
    });
    const bool has_other_name = source["reasoning_content"].value.is_null() && source["reasoning"].value.is_string();
    const std::string reasoning = source[has_other_name ? "reasoning" : "reasoning_content"].text_or_empty();
    // gpt-oss's template has one place for what precedes a call, and refuses to choose.
    const bool has_no_place = dialect.has_channels && message.contains("tool_calls") && message["content"] != "";
    if (!reasoning.empty() && !has_no_place) {
        message[dialect.has_channels ? "thinking" : "reasoning_content"] = reasoning;
    }
}

Json normalised_message(const Field& source, Dialect dialect) {
    const std::string role = source["role"].text() == "developer" ? "system" : source["role"].text();
    source["role"].expect(role == "system" || role == "user" || role == "assistant" || role == "tool",
                          "system, developer, user, assistant or tool");
    const bool is_silent = (role == "assistant" || role == "tool") && source["content"].value.is_null();
    Json message = {{"role", role}, {"content", is_silent ? "" : text_of_content(source["content"])}};
    for (const char* key : {"name", "tool_call_id"}) {
        if (!source[key].value.is_null()) {
            message[key] = source[key].text();
        }
    }
    if (role == "assistant") {
        add_assistants_fields(source, dialect, message);
    } else if (role == "tool") {
        require_calls(source, dialect);
    }
    return message;
}

}  // namespace

Json normalised_messages(const Json& messages, Dialect dialect, bool takes_late_system) {
    const Field list = {messages, "messages"};
    list.expect(messages.is_array() && !messages.empty(), "an array of at least one message");
    Json result = Json::array();
    list.for_each([&](const Field& source) {
        Json message = normalised_message(source, dialect);
        if (message["role"] == "system" && result.size() == 1 && result[0]["role"] == "system") {
            result[0]["content"].get_ref<std::string&>().append("\n\n").append(message["content"].get<std::string>());
            return;
        }
        // Moving it to the front would spoil all that is cached of the conversation.
        if (message["role"] == "system" && !result.empty() && !takes_late_system) {
            message["role"] = "user";
        }
        result.push_back(std::move(message));
    });
    return result;
}

Json normalised_tools(const Json& tools, Dialect dialect) {
    constexpr size_t longest_name = 256;
    const Field list = {tools, "tools"};
    Json result;
    list.for_each([&](const Field& tool) {
        require_calls(list, dialect);
        tool["type"].expect(tool["type"].value == "function", "\"function\"");
        const Field function = tool["function"];
        const std::string& name = function["name"].text();
        function["name"].expect(
            !name.empty() && name.size() <= longest_name && name.find_first_of(answer::name_ends) == std::string::npos,
            "a name without spaces, quotes or brackets");
        const Field parameters = function["parameters"];
        parameters.expect(parameters.value.is_object() || parameters.value.is_null(), "a JSON Schema object");
        const std::string description = function["description"].text_or_empty();
        result.push_back(tool.value);
        if (dialect.has_channels) {
            result.back()["function"]["description"] = description;  // Its template fails without one.
        }
    });
    return result;
}

}  // namespace moe
