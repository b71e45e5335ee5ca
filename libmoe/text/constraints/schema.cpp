#include "libmoe/text/constraints/schema.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>

#include "libmoe/text/utf8.h"

// NOLINTBEGIN(misc-no-recursion): `max_parts` and `excludes` bound the depth
namespace moe::constraints {
namespace {

constexpr size_t max_schema_bytes = mebibyte;
constexpr size_t max_parts = 256;
constexpr size_t max_exclusive_choices = 256;
constexpr size_t max_listed_values = 4096;
constexpr int members_a_step = 16;

/// Each with the values, as a JSON array, with which it asks for nothing.
constexpr std::pair<std::string_view, const char*> unsupported_keywords[] = {
    {"multipleOf", "[]"},
    {"uniqueItems", "[false]"},
    {"contains", "[]"},
    {"minProperties", "[0]"},
    {"maxProperties", "[]"},
    {"patternProperties", "[{}]"},
    {"propertyNames", R"([true, {}, {"type": "string"}])"},
    {"dependencies", "[{}]"},
    {"dependentRequired", "[{}]"},
    {"dependentSchemas", "[{}]"},
    {"unevaluatedItems", "[true, {}]"},
    {"unevaluatedProperties", "[true, {}]"},
    {"not", "[false]"},
    {"if", "[]"},
    {"$dynamicRef", "[]"},
    {"$recursiveRef", "[]"},
};

BadField unsupported(const Field& keyword, std::string_view advice) {
    return {keyword.path(), fmt::format("{} is not supported{}", keyword.path(), advice), "unsupported_parameter"};
}

void check_keywords(const Field& part, bool is_root) {
    for (const auto& [keyword, neutral] : unsupported_keywords) {
        if (part.json().contains(keyword)) {
            const Json values = Json::parse(neutral);
            if (std::count(values.begin(), values.end(), part[keyword].json()) == 0) {
                throw unsupported(part[keyword], "; leave it out, and check the answer for it yourself");
            }
        }
    }
    if (!is_root && part.json().contains("$id")) {
        throw unsupported(part["$id"], " below the top of a schema; refer to its parts as #/$defs/NAME");
    }
}

/// Undoes a URL's escapes, and then those of a JSON pointer.
std::string unescaped_step(std::string_view step) {
    std::string text = percent_decoded(step);
    for (size_t tilde = text.find('~'); tilde != std::string::npos; tilde = text.find('~', tilde + 1)) {
        text.replace(tilde, 2, text[tilde + 1] == '1' ? "/" : "~");
    }
    return text;
}

unsigned bit_of(Type type) {
    return 1U << static_cast<int>(type);
}

unsigned types_named(const Field& field) {
    constexpr std::string_view names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    const auto* found = std::ranges::find(names, field.string());
    field.expect(found != std::end(names), "null, boolean, integer, number, string, array or object");
    const auto type = static_cast<Type>(found - names);
    return bit_of(type) | (type == Type::fraction ? bit_of(Type::integer) : 0);
}

unsigned types_of_value(const Json& value) {
    const Json name = value.type_name();
    return types_named(Field(name));
}

/// Older drafts list them under `items`, and give the others' schema under `additionalItems`.
Field leading_items_of(const Field& part) {
    return part[part["items"].is_array() ? "items" : "prefixItems"];
}

}  // namespace

Schema::Schema(const Field& root, bool is_strict, Grammar& grammar)
    : grammar_(&grammar), root_(root), is_strict_(is_strict) {
    root.expect(json_text(root.json()).size() <= max_schema_bytes,
                fmt::format("at most {}", format_bytes(max_schema_bytes)));
    add(root);
}

Schema Schema::blank() const {
    spend_on_parts();
    Schema copy = *this;
    copy.parts_.clear();
    copy.is_impossible_ = false;
    return copy;
}

/// To look a keyword up takes time in proportion to an object's members.
void Schema::spend_on_parts() const {
    for (const Part& part : parts_) {
        grammar_->spend(1 + std::ssize(part.field.json()) / members_a_step);
    }
}

Field Schema::referent(const Field& reference) const {
    const std::string pointer = reference.string();
    if (pointer != "#" && !pointer.starts_with("#/")) {
        throw unsupported(reference, " unless it points into the same schema, as #/$defs/NAME does");
    }
    Field target = root_;
    for (size_t slash = 1; slash < pointer.size();) {
        const size_t end = std::min(pointer.find('/', slash + 1), pointer.size());
        const std::string step = unescaped_step(std::string_view(pointer).substr(slash + 1, end - slash - 1));
        grammar_->spend(1 + std::ssize(target.json()) / members_a_step);
        size_t index = SIZE_MAX;
        std::from_chars(step.data(), step.data() + step.size(), index);
        reference.expect(target.is_array() ? index < target.json().size() : target.json().contains(step),
                         "a part of the schema");
        target =
            target.is_array() ? Field(target.json()[index], fmt::format("{}[{}]", target.path(), index)) : target[step];
        slash = end;
    }
    return target;
}

void Schema::add(const Field& part) {
    grammar_->spend(std::ssize(unsupported_keywords) + std::ssize(parts_) + std::ssize(part.json()));
    const auto is_same = [&](const Part& other) { return &other.field.json() == &part.json(); };
    is_impossible_ = is_impossible_ || part.json() == false;
    if (part.is_null() || part.json().is_boolean() || std::ranges::any_of(parts_, is_same)) {
        return;
    }
    part.expect(part.json().is_object(), "a schema: an object, true or false");
    part.expect(parts_.size() < max_parts, fmt::format("at most {} schemas that apply to one value", max_parts));
    if (is_strict_) {
        check_keywords(part, &part.json() == &root_.json());
    }
    parts_.push_back({part});
    if (!part["$ref"].is_null()) {
        add(referent(part["$ref"]));
    }
    part["allOf"].for_each([&](const Field& each) { add(each); });
}

std::vector<std::pair<const Json*, int>> Schema::identity() const {
    std::vector<std::pair<const Json*, int>> parts = {{nullptr, is_impossible_ ? 1 : 0}};
    for (const Part& part : parts_) {
        parts.emplace_back(&part.field.json(), part.settled_choices);
    }
    return parts;
}

std::vector<Field> Schema::all(std::string_view keyword) const {
    spend_on_parts();
    std::vector<Field> found;
    for (const Part& part : parts_) {
        if (part.field.json().contains(keyword)) {
            found.push_back(part.field[keyword]);
            grammar_->spend(1 + std::ssize(found.back().json()) / members_a_step);
        }
    }
    return found;
}

std::optional<std::vector<Schema>> Schema::alternatives() const {
    constexpr std::string_view keywords[] = {"anyOf", "oneOf"};
    for (size_t index = 0; index < parts_.size(); ++index) {
        for (int kind = parts_[index].settled_choices; kind < std::ssize(keywords); ++kind) {
            const Field choice = parts_[index].field[keywords[kind]];
            if (choice.is_null()) {
                continue;
            }
            const bool is_exclusive = is_strict_ && keywords[kind] == "oneOf";
            const size_t most = is_exclusive ? max_exclusive_choices : max_listed_values;
            choice.expect(choice.json().size() <= most, fmt::format("at most {} schemas", most));
            std::vector<Schema> branches;
            choice.for_each([&](const Field& branch) {
                Schema narrowed = *this;
                narrowed.parts_[index].settled_choices = kind + 1;
                narrowed.add(branch);
                const auto may_overlap = [&](const Schema& other) { return !narrowed.excludes(other, 2); };
                if (is_exclusive && std::ranges::any_of(branches, may_overlap)) {
                    throw unsupported(choice,
                                      " unless its schemas differ in their types, their constants, or those of a "
                                      "required property; use anyOf");
                }
                branches.push_back(std::move(narrowed));
            });
            return branches;
        }
    }
    return std::nullopt;
}

/// True only if no value meets both.
bool Schema::excludes(const Schema& other, int depth) const {
    const Types shared = types() & other.types();
    const std::optional<std::vector<const Json*>> own = values();
    const std::optional<std::vector<const Json*>> others = other.values();
    const auto may_be_shared = [&](const Json* value) { return value->is_structured() || is_among(*value, *others); };
    if (shared.none() || (own && others && std::ranges::none_of(*own, may_be_shared))) {
        return true;
    }
    return shared == bit_of(Type::object) && depth > 0 &&
           std::ranges::any_of(property_names(), [&](const std::string& name) {
               return (requires_property(name) || other.requires_property(name)) &&
                      property(name).excludes(other.property(name), depth - 1);
           });
}

Schema::Types Schema::types() const {
    Types allowed = is_impossible_ ? Types() : ~Types();
    for (const Field& type : all("type")) {
        Types named;
        for (const Field& name : type.is_array() ? type.items() : std::vector{type}) {
            named |= types_named(name);
        }
        allowed &= named;
    }
    if (const std::optional<std::vector<const Json*>> listed = values()) {
        Types present;
        grammar_->spend(std::ssize(*listed));
        for (const Json* value : *listed) {
            present |= types_of_value(*value);
        }
        allowed &= present;
    }
    return allowed;
}

bool Schema::is_among(const Json& value, const std::vector<const Json*>& listed) const {
    grammar_->spend(1 + std::ssize(listed) / members_a_step);
    return std::ranges::any_of(listed, [&](const Json* other) { return *other == value; });
}

std::optional<std::vector<const Json*>> Schema::values() const {
    std::optional<std::vector<const Json*>> left;
    const auto keep = [&](const std::vector<const Json*>& listed) {
        if (left) {
            std::erase_if(*left, [&](const Json* value) { return !is_among(*value, listed); });
        } else {
            left = listed;
        }
    };
    for (const Field& only : all("const")) {
        keep({&only.json()});
    }
    for (const Field& list : all("enum")) {
        list.expect(list.is_array() && list.json().size() <= max_listed_values,
                    fmt::format("an array of at most {} values", max_listed_values));
        std::vector<const Json*> listed;
        for (const Json& value : list.json()) {
            listed.push_back(&value);
        }
        keep(listed);
    }
    return left;
}

std::pair<int, int> Schema::counts(std::string_view least, std::string_view most) const {
    const auto count_in = [](const Field& field) {
        const double count = field.real();
        field.expect(count >= 0 && count == std::floor(count), "a whole number from 0");
        return static_cast<int>(std::min<double>(count, INT_MAX));
    };
    std::pair range(0, INT_MAX);
    for (const Field& field : all(least)) {
        range.first = std::max(range.first, count_in(field));
    }
    for (const Field& field : all(most)) {
        range.second = std::min(range.second, count_in(field));
    }
    return range;
}

std::vector<std::string> Schema::property_names() const {
    std::vector<std::string> names;
    const auto add_name = [&](const Field& list, const std::string& name) {
        grammar_->spend(1 + std::ssize(names) / members_a_step);
        if (std::ranges::find(names, name) == names.end()) {
            list.expect(names.size() < JsonLimits().members, "no more properties than an object may have");
            names.push_back(name);
        }
    };
    for (const Field& declared : all("properties")) {
        for (const auto& [name, ignored] : declared.members()) {
            add_name(declared, name);
        }
    }
    for (const Field& required : all("required")) {
        required.for_each([&](const Field& name) { add_name(required, name.string()); });
    }
    return names;
}

bool Schema::requires_property(const std::string& name) const {
    return std::ranges::any_of(all("required"), [&](const Field& list) {
        return std::count(list.json().begin(), list.json().end(), Json(name)) > 0;
    });
}

Schema Schema::property(const std::optional<std::string>& name) const {
    Schema found = blank();
    for (const Part& part : parts_) {
        const Field declared = part.field["properties"];
        grammar_->spend(std::ssize(declared.json()) / members_a_step);
        if (name && declared.json().contains(*name)) {
            found.add(declared[*name]);
        } else if (part.field["patternProperties"].json().empty()) {
            found.add(part.field["additionalProperties"]);
        }
    }
    return found;
}

bool Schema::invites_other_properties() const {
    return !all("additionalProperties").empty() || !all("patternProperties").empty() ||
           std::ranges::all_of(all("properties"), [](const Field& declared) { return declared.json().empty(); });
}

size_t Schema::leading_items() const {
    size_t count = 0;
    for (const Part& part : parts_) {
        const Field leading = leading_items_of(part.field);
        leading.expect(leading.is_null() || (leading.is_array() && leading.json().size() <= max_parts),
                       fmt::format("an array of at most {} schemas", max_parts));
        count = std::max(count, leading.json().size());
    }
    return count;
}

Schema Schema::item(size_t index) const {
    Schema found = blank();
    for (const Part& part : parts_) {
        const Field leading = leading_items_of(part.field);
        grammar_->spend(std::ssize(leading.json()));
        found.add(index < leading.json().size()    ? leading.items()[index]
                  : part.field["items"].is_array() ? part.field["additionalItems"]
                                                   : part.field["items"]);
    }
    return found;
}

}  // namespace moe::constraints
// NOLINTEND(misc-no-recursion)
