#include "libmoe/text/answer/tool_schemas.h"

#include <array>
#include <cmath>

#include "libmoe/text/answer/lenient_json.h"

namespace moe::answer {
namespace {

/// All but "integer" are also what the JSON library calls its values.
constexpr std::array<std::string_view, 7> type_names = {"string", "integer", "number", "boolean",
                                                        "null",   "array",   "object"};

/// No bits for an unknown name.
std::bitset<type_names.size()> type_named(std::string_view name) {
    return {1U << (std::ranges::find(type_names, name) - type_names.begin())};
}

/// It knows the references that schema generators write, "#/$defs/NAME" and "#/definitions/NAME".
const Json& referent(const Json& schema, const Json& root) {
    const Json& reference = member_of(schema, "$ref");
    const std::string_view path = reference.is_string() ? reference.get_ref<const std::string&>() : std::string_view();
    const Json& definitions = member_of(root, path.starts_with("#/$defs/") ? "$defs" : "definitions");
    return member_of(definitions, path.substr(path.rfind('/') + 1));
}

std::string_view type_of(std::string_view json) {
    switch (json.front()) {
        case '"':
            return "string";
        case '[':
            return "array";
        case '{':
            return "object";
        case 'n':
            return "null";
        case 't':
        case 'f':
            return "boolean";
        default:
            return json.find_first_of(".eE") == std::string_view::npos ? "integer" : "number";
    }
}

/// Whether the text is JSON that every client would print again as it is, which 1.10, 2.0 and 30 digits are not.
bool survives_as_json(std::string_view text) {
    constexpr double exact_range = 0x1p53;
    const std::optional<Json> value = try_json(text);
    if (!value || value->is_structured()) {
        return value.has_value();
    }
    return json_text(*value) == text &&
           (!value->is_number() || (std::abs(value->get<double>()) < exact_range && !text.ends_with(".0")));
}

}  // namespace

ParameterTypes::ParameterTypes(const Json& schema, const Json& root) {
    constexpr size_t max_visits = 64;  // References may form a cycle.
    const auto first_items = [&](const Json& list, const auto& visit) {
        std::for_each_n(list.begin(), std::min(list.size(), max_visits), visit);
    };
    std::vector<const Json*> schemas = {&schema};
    for (size_t index = 0; index < std::min(schemas.size(), max_visits); ++index) {
        const Json& each = *schemas[index];
        first_items(member_of(each, "type"), [&](const Json& name) {
            types_ |= name.is_string() ? type_named(name.get_ref<const std::string&>()) : 0;
        });
        first_items(member_of(each, "enum"), [&](const Json& value) { types_ |= type_named(value.type_name()); });
        if (const Json& only = member_of(each, "const"); !only.is_null()) {
            types_ |= type_named(only.type_name());
        }
        for (const char* key : {"anyOf", "oneOf", "allOf"}) {
            first_items(member_of(each, key), [&](const Json& part) { schemas.push_back(&part); });
        }
        if (each.contains("$ref")) {
            schemas.push_back(&referent(each, root));
        }
    }
}

bool ParameterTypes::takes_string() const {
    return types_.none() || (types_ & type_named("string")).any();
}

bool ParameterTypes::takes(std::string_view json) const {
    const std::string_view type = type_of(json);
    return types_.none() || (types_ & (type_named(type) | type_named(type == "integer" ? "number" : ""))).any();
}

std::string ParameterTypes::from_text(std::string_view text) const {
    const std::optional<std::string> json = as_strict_json(text);
    if (!json || type_of(*json) == "string" || (takes_string() && !(takes(*json) && survives_as_json(text)))) {
        return json_text(text);
    }
    const size_t point = json->find('.');
    const bool is_whole = type_of(*json) == "number" && point != std::string::npos &&
                          json->find_first_not_of('0', point + 1) == std::string::npos;
    return is_whole && !takes(*json) ? json->substr(0, point) : *json;
}

std::string ParameterTypes::from_json(const std::string& json) const {
    if (takes(json) || json == "null") {
        return json;
    }
    const std::string converted = from_text(string_in(json).value_or(json));
    return takes(converted) ? converted : json;
}

ToolSchemas::ToolSchemas(const Json& tools) {
    for (const Json& tool : tools) {
        const auto& name = tool["function"]["name"].get_ref<const std::string&>();
        tools_.insert(name);
        const Json& root = member_of(tool["function"], "parameters");
        if (const Json& properties = member_of(root, "properties"); properties.is_object()) {
            for (const auto& property : properties.items()) {
                parameters_[{name, property.key()}] = {property.value(), root};
            }
        }
    }
}

bool ToolSchemas::declares(const std::string& tool, const std::string& parameter) const {
    return parameters_.contains({tool, parameter});
}

ParameterTypes ToolSchemas::types_of(const std::string& tool, const std::string& parameter) const {
    const auto found = parameters_.find({tool, parameter});
    return found == parameters_.end() ? ParameterTypes() : found->second;
}

}  // namespace moe::answer
