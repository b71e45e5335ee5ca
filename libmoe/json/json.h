// The one parser of JSON, which may come from a client, a model or a download.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace moe {

/// Templates print an object's members in the order in which they came.
using Json = nlohmann::ordered_json;

inline constexpr size_t max_json_depth = 64;

/// Parsed, two bytes of text can take a hundred of memory. The defaults are for requests.
struct JsonLimits {
    size_t values = size_t{1} << 21;
    size_t members = 1024;  ///< of one object, in which finding a key takes linear time
};

// These two throw bad input, which begins with `name`, for text that is malformed or beyond the limits.
void check_json(std::string_view text, std::string_view name, JsonLimits limits = {});
Json parse_json(std::string_view text, std::string_view name, JsonLimits limits = {});

std::optional<Json> try_json(std::string_view text);

/// Compact. A byte that is not UTF-8 becomes U+FFFD.
std::string json_text(const Json& value);

/// Null if `object` has no such member, or is no object.
const Json& member_of(const Json& object, std::string_view key);

/// For a message: a short value as it is written, and any other by its kind.
std::string describe_json(const Json& value);

}  // namespace moe
