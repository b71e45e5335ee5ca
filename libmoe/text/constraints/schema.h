// What a JSON Schema asks of one value (docs/structured-output.md).
#pragma once

#include <bitset>
#include <optional>

#include "libmoe/json/field.h"
#include "libmoe/json/json.h"
#include "libmoe/text/constraints/grammar.h"

namespace moe::constraints {

/// A fraction is a number that is no integer.
enum class Type { null, boolean, integer, fraction, string, array, object };

/// All the schemas that apply to one value at once, as `$ref` and `allOf` bring them together.
/// Its members throw a `BadField` for a keyword that is malformed, or that is not supported in a strict schema.
class Schema {
public:
    /// Without `is_strict`, keywords that are not supported are passed over. Its work counts against the grammar's
    /// limit. The root's JSON and the grammar must outlive it.
    Schema(const Field& root, bool is_strict, Grammar& grammar);

    /// One of the same document that any value meets.
    Schema blank() const;
    bool is_strict() const { return is_strict_; }
    /// Equal for schemas that are made of the same parts.
    std::vector<std::pair<const Json*, int>> identity() const;

    /// One for each branch of the first `anyOf` or `oneOf` that is still open. Nothing if none is.
    std::optional<std::vector<Schema>> alternatives() const;

    bool allows(Type type) const { return types()[static_cast<int>(type)]; }
    /// Those that `enum` and `const` leave, or nothing if it has neither.
    std::optional<std::vector<const Json*>> values() const;
    /// This keyword of each part that has it.
    std::vector<Field> all(std::string_view keyword) const;
    /// The range that a pair of keywords leaves, such as minItems and maxItems.
    std::pair<int, int> counts(std::string_view least, std::string_view most) const;

    /// Those that are declared, and then those that are only required.
    std::vector<std::string> property_names() const;
    bool requires_property(const std::string& name) const;
    /// With no name, of a property that is not declared.
    Schema property(const std::optional<std::string>& name) const;
    /// A model gets undeclared properties only where the schema declares none, or says that it wants more.
    bool invites_other_properties() const;

    /// How many items at the start of an array have schemas of their own.
    size_t leading_items() const;
    Schema item(size_t index) const;

private:
    using Types = std::bitset<7>;

    struct Part {
        Field field;
        int settled_choices = 0;  ///< of anyOf and oneOf, in that order
    };

    void spend_on_parts() const;
    void add(const Field& part);
    Field referent(const Field& reference) const;
    bool is_among(const Json& value, const std::vector<const Json*>& listed) const;
    Types types() const;
    bool excludes(const Schema& other, int depth) const;

    Grammar* grammar_;
    Field root_;
    bool is_strict_;
    bool is_impossible_ = false;
    std::vector<Part> parts_;
};

}  // namespace moe::constraints
