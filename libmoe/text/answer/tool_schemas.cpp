#include "libmoe/text/answer/tool_schemas.h"

#include <array>
#include <cmath>

#include "libmoe/text/answer/unread.h"
#include "libmoe/text/jinja/strings.h"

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

bool is_whole(const Json& value) {
    constexpr double exact_range = 0x1p53;
    return value.is_number_float() && std::abs(value.get<double>()) < exact_range &&
           std::trunc(value.get<double>()) == value.get<double>();
}

std::string_view in_json_spelling(std::string_view text) {
    text = jinja::strip(text, jinja::Side::both, white_space);
    return text == "True" ? "true" : text == "False" ? "false" : text == "None" ? "null" : text;
}

}  // namespace

ParameterTypes::ParameterTypes(const Json& schema, const Json& root) {
    constexpr size_t most_visits = 64;  // References may form a cycle.
    const auto first_items = [&](const Json& list, const auto& visit) {
        std::for_each_n(list.begin(), std::min(list.size(), most_visits), visit);
    };
    std::vector<const Json*> schemas = {&schema};
    for (size_t index = 0; index < std::min(schemas.size(), most_visits); ++index) {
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

bool ParameterTypes::is_only_string() const {
    return types_ == type_named("string");
}

bool ParameterTypes::takes_string() const {
    return types_.none() || (types_ & type_named("string")).any();
}

bool ParameterTypes::takes(const Json& value) const {
    return types_.none() || (types_ & type_named(value.type_name())).any() ||
           (value.is_number_integer() && (types_ & type_named("integer")).any());
}

Json ParameterTypes::read(std::string_view text) const {
    const std::optional<Json> value = try_json(in_json_spelling(text));
    if (!value || value->is_string()) {
        return text;
    }
    if (!takes(*value) && takes_string()) {
        return text;
    }
    return !takes(*value) && is_whole(*value) ? Json(value->get<int64_t>()) : *value;
}

ToolSchemas::ToolSchemas(const Json& tools) {
    for (const Json& tool : tools) {
        const Json& name = member_of(member_of(tool, "function"), "name");
        const Json& root = member_of(member_of(tool, "function"), "parameters");
        const Json& properties = member_of(root, "properties");
        if (name.is_string() && properties.is_object()) {
            for (const auto& property : properties.items()) {
                parameters_[{name.get<std::string>(), property.key()}] = {property.value(), root};
            }
        }
    }
}

ParameterTypes ToolSchemas::types_of(const std::string& tool, const std::string& parameter) const {
    const auto found = parameters_.find({tool, parameter});
    return found == parameters_.end() ? ParameterTypes() : found->second;
}

}  // namespace moe::answer
