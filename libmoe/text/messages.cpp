#include "libmoe/text/messages.h"

#include "libmoe/json/field.h"
#include "libmoe/text/dialect.h"

namespace moe {
namespace {

constexpr size_t max_calls_of_a_message = 1024;

std::string text_of_content(const Field& content) {
    if (!content.is_array()) {
        content.expect(content.is_string(), "a string or an array of parts");
        return content.string();
    }
    std::string text;
    content.for_each([&](const Field& part) {
        const std::string type = part["type"].string();
        part["type"].expect(type == "text" || type == "input_text" || type == "output_text" || type == "refusal",
                            "\"text\", since images, audio and files are not read");
        const std::string more = part[type == "refusal" ? type : "text"].string();
        text.append(text.empty() || more.empty() ? "" : "\n").append(more);
    });
    return text;
}

/// A call that was cut short comes back with arguments that are not JSON, which must not end the conversation.
Json arguments_of(const Field& arguments) {
    if (arguments.json().is_object()) {
        return arguments.json();
    }
    const std::string text = arguments.string("");
    const Json parsed = try_json(text).value_or(nullptr);
    return parsed.is_object() ? parsed : text.empty() ? Json::object() : Json({{"arguments", text}});
}

void add_assistants_fields(const Field& source, Json& message) {
    const auto add_call = [&](const std::string& id, const Field& function) {
        const Json call = {{"name", function["name"].string()}, {"arguments", arguments_of(function["arguments"])}};
        message["tool_calls"].push_back({{"id", id}, {"type", "function"}, {"function", call}});
    };
    source["tool_calls"].expect(source["tool_calls"].json().size() <= max_calls_of_a_message,
                                fmt::format("at most {} calls", max_calls_of_a_message));
    source["tool_calls"].for_each([&](const Field& call) { add_call(call["id"].string(""), call["function"]); });
    if (!source["function_call"].is_null() && !message.contains("tool_calls")) {
        add_call("", source["function_call"]);
    }
    const bool has_other_name = source["reasoning_content"].is_null() && source["reasoning"].is_string();
    const std::string reasoning = source[has_other_name ? "reasoning" : "reasoning_content"].string("");
    if (!reasoning.empty()) {
        message["reasoning_content"] = reasoning;
    }
}

Json normalised_message(const Field& source) {
    const std::string given = source["role"].string();
    const std::string role = given == "developer" ? "system" : given == "function" ? "tool" : given;
    source["role"].expect(role == "system" || role == "user" || role == "assistant" || role == "tool",
                          "system, developer, user, assistant or tool");
    const bool is_silent = (role == "assistant" || role == "tool") && source["content"].is_null();
    Json message = {{"role", role}};
    message["content"] = is_silent ? "" : text_of_content(source["content"]);
    for (const char* key : {"name", "tool_call_id"}) {
        if (!source[key].is_null()) {
            message[key] = source[key].string();
        }
    }
    if (role == "assistant") {
        add_assistants_fields(source, message);
    }
    return message;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth of JSON is bounded
Json plainer_schema(const Json& schema) {
    if (!schema.is_object()) {
        return plainer_schema(Json::object());
    }
    Json plain = Json::object();
    for (const auto& item : schema.items()) {
        const std::string& key = item.key();
        if (key == "properties" && item.value().is_object()) {
            plain[key] = Json::object();
            for (const auto& property : item.value().items()) {
                plain[key][property.key()] = plainer_schema(property.value());
            }
        } else if ((key == "anyOf" || key == "oneOf" || key == "allOf") && item.value().is_array()) {
            for (const Json& part : item.value()) {
                plain[key].push_back(plainer_schema(part));
            }
        } else if (key != "default" && key != "properties" && !item.value().is_null()) {
            plain[key] = key == "items" ? plainer_schema(item.value()) : item.value();
        }
    }
    const Json& given = member_of(schema, "description");
    std::string description = given.is_string() ? given.get<std::string>() : given.is_null() ? "" : json_text(given);
    if (schema.contains("default")) {
        description += fmt::format("{}(default: {})", description.empty() ? "" : " ", json_text(schema["default"]));
    }
    plain["description"] = description;
    return plain;
}

}  // namespace

void add_paragraph(Json& message, std::string_view text) {
    auto& content = message["content"].get_ref<std::string&>();
    content.append(content.empty() || text.empty() ? "" : "\n\n").append(text);
}

Json normalised_messages(const Json& messages) {
    const Field list(messages, "messages");
    list.expect(messages.is_array() && !messages.empty(), "an array of at least one message");
    Json result = Json::array();
    list.for_each([&](const Field& source) {
        Json message = normalised_message(source);
        if (message["role"] == "system" && result.size() == 1 && result[0]["role"] == "system") {
            add_paragraph(result[0], message["content"].get_ref<const std::string&>());
        } else {
            result.push_back(std::move(message));
        }
    });
    return result;
}

Json normalised_tools(const Json& tools) {
    constexpr size_t longest_name = 256;
    Json result;
    Field(tools, "tools").for_each([&](const Field& tool) {
        tool["type"].expect(tool["type"].json() == "function", "\"function\"");
        const Field function = tool["function"];
        const std::string name = function["name"].string();
        function["name"].expect(
            !name.empty() && name.size() <= longest_name && name.find_first_of(name_ends) == std::string::npos,
            "a name without spaces, quotes or brackets");
        const Field parameters = function["parameters"];
        parameters.expect(parameters.json().is_object() || parameters.is_null(), "a JSON Schema object");
        const Field description = function["description"];
        description.expect(description.is_string() || description.is_null(), "a string");
        result.push_back(tool.json());
    });
    return result;
}

Json plainer_tools(Json tools) {
    for (Json& tool : tools) {
        Json& function = tool["function"];
        Json parameters = plainer_schema(member_of(function, "parameters"));
        parameters.emplace("type", "object");
        parameters.emplace("properties", Json::object());
        function["parameters"] = std::move(parameters);
        if (function["description"].is_null()) {
            function["description"] = "";
        }
    }
    return tools;
}

}  // namespace moe
