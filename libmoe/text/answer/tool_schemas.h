// Gives a tool's arguments the types that its JSON Schema declares.
#pragma once

#include <bitset>
#include <map>

#include "libmoe/text/json.h"

namespace moe::answer {

/// The types that one parameter may have. None stands for any.
class ParameterTypes {
public:
    ParameterTypes() = default;
    /// `root` is what references point into.
    ParameterTypes(const Json& schema, const Json& root);

    bool is_only_string() const;
    bool takes_string() const;

    /// What a model means by this text: JSON or Python's spelling of a value, or else a string.
    Json read(std::string_view text) const;

private:
    bool takes(const Json& value) const;

    std::bitset<7> types_;
};

class ToolSchemas {
public:
    explicit ToolSchemas(const Json& tools);

    ParameterTypes types_of(const std::string& tool, const std::string& parameter) const;

private:
    std::map<std::pair<std::string, std::string>, ParameterTypes> parameters_;
};

}  // namespace moe::answer
