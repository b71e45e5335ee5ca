#include "libmoe/text/chat_template.h"

#include "libmoe/json/json.h"
#include "libmoe/text/jinja/evaluator.h"
#include "libmoe/text/jinja/parser.h"

namespace moe {
namespace {

using jinja::Value;

Value to_value(const Json& json, int depth = 0) {
    jinja::check_value_depth(depth);
    if (json.is_array()) {
        jinja::Values items;
        for (const Json& item : json) {
            items.push_back(to_value(item, depth + 1));
        }
        return Value::list(std::move(items));
    }
    if (json.is_object()) {
        jinja::Dict dict;
        for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
            dict.entries.emplace_back(key, to_value(item, depth + 1));
        }
        return dict;
    }
    if (json.is_string()) {
        return json.get<std::string>();
    }
    if (json.is_boolean()) {
        return json.get<bool>();
    }
    const bool is_too_large = json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>());
    if (json.is_number_float() || is_too_large) {
        return json.get<double>();
    }
    return json.is_number() ? Value(json.get<int64_t>()) : Value(jinja::None{});
}

}  // namespace

struct ChatTemplate::Parts {
    jinja::Block program;
    jinja::Variables defaults;
};

ChatTemplate::ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text) {
    jinja::Variables defaults = {
        {"bos_token", bos_text}, {"eos_token", eos_text}, {"tools", jinja::None{}}, {"documents", jinja::None{}}};
    parts_ = std::make_shared<Parts>(Parts{jinja::parse(source), std::move(defaults)});
}

std::string ChatTemplate::render(const std::vector<Message>& messages, bool add_generation_prompt) const {
    return render(messages, add_generation_prompt, nullptr);
}

std::string ChatTemplate::render(const std::vector<Message>& messages, bool add_generation_prompt,
                                 const Json& variables) const {
    Json array = Json::array();
    for (const Message& message : messages) {
        array.push_back({{"role", message.role}, {"content", message.content}});
    }
    return render_json(array, add_generation_prompt, variables);
}

std::string ChatTemplate::render_json(const Json& messages, bool add_generation_prompt, const Json& variables) const {
    if (!messages.is_array()) {
        throw bad_input("the messages are a JSON {}; expected an array", messages.type_name());
    }
    if (!variables.is_object() && !variables.is_null()) {
        throw bad_input("the chat template's variables are a JSON {}; expected an object", variables.type_name());
    }
    jinja::Variables all = parts_->defaults;
    for (const auto& variable : variables.items()) {
        all[variable.key()] = to_value(variable.value());
    }
    all["messages"] = to_value(messages);
    all["add_generation_prompt"] = add_generation_prompt;
    const jinja::Budget budget(messages.size());
    if (!all["tools"].is<jinja::None>()) {
        return jinja::render(parts_->program, std::move(all), budget);
    }
    try {
        return jinja::render(parts_->program, all, budget);
    } catch (const Error&) {  // Some templates loop over the tools even when there are none.
        all["tools"] = Value::list({});
        return jinja::render(parts_->program, std::move(all), budget);
    }
}

}  // namespace moe
