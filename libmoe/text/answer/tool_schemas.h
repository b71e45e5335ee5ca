// Gives a tool's arguments the types that its JSON Schema declares.
#pragma once

#include <bitset>
#include <map>
#include <set>

#include "libmoe/json/json.h"

namespace moe::answer {

/// The types that one parameter may have. None stands for any.
class ParameterTypes {
public:
    ParameterTypes() = default;
    /// `root` is what references point into.
    ParameterTypes(const Json& schema, const Json& root);

    /// The JSON for a value that stood between tags, where only the schema tells a string from a number.
    /// Where a string will do, text becomes another value only if no client could read that differently.
    std::string from_text(std::string_view text) const;
    /// Strict JSON stays as it is, but for quotes that the schema shows to be missing or too many.
    std::string from_json(const std::string& json) const;

private:
    bool takes_string() const;
    bool takes(std::string_view json) const;

    std::bitset<7> types_;
};

class ToolSchemas {
public:
    explicit ToolSchemas(const Json& tools);

    bool is_empty() const { return tools_.empty(); }
    bool offers(const std::string& tool) const { return tools_.contains(tool); }
    bool declares(const std::string& tool, const std::string& parameter) const;
    ParameterTypes types_of(const std::string& tool, const std::string& parameter) const;

private:
    std::set<std::string> tools_;
    std::map<std::pair<std::string, std::string>, ParameterTypes> parameters_;
};

}  // namespace moe::answer
