#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/units.h"

namespace moe::hub {

/// A value in an untrusted JSON document. It knows where it came from, so a getter that finds something of another
/// kind throws bad input that names the place. A missing member reads as null. Copies share the document.
class Json {
public:
    static constexpr uint64_t small_bytes = 4 * mebibyte;

    /// `max_bytes` also bounds the number of values, and with it the memory that the document takes.
    static Json parse(std::string_view text, std::string origin, uint64_t max_bytes = small_bytes);
    static Json read(const std::filesystem::path& path, uint64_t max_bytes = small_bytes);

    /// Goes through an object of many small members, and holds only one of them at a time.
    static void for_each_member(std::string_view text, const std::string& origin, uint64_t max_bytes,
                                const std::function<void(const std::string& key, const Json& value)>& visit);

    bool is_null() const;
    bool is_string() const;
    bool is_array() const;

    Json operator[](const std::string& key) const;
    /// This value, unless it is null and `other` is not.
    Json or_else(const Json& other) const { return is_null() && !other.is_null() ? other : *this; }

    // A fallback stands in for null.
    std::string string(std::optional<std::string_view> fallback = {}) const;
    bool boolean(std::optional<bool> fallback = {}) const;
    int64_t integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
    double real() const;
    float positive_real(std::optional<float> fallback = {}) const;
    std::vector<Json> items() const;
    std::vector<std::pair<std::string, Json>> members() const;

    /// Throws "PLACE is VALUE, expected `expected`".
    [[noreturn]] void reject(std::string_view expected) const;

private:
    Json(std::shared_ptr<const nlohmann::json> value, std::string place);
    Json child(const nlohmann::json& value, std::string_view key) const;

    std::shared_ptr<const nlohmann::json> value_;
    std::string place_;  ///< Such as "config.json: rope_scaling: factor".
};

}  // namespace moe::hub
