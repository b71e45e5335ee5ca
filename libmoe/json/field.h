#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/units.h"

namespace moe {

/// Bad input that one field of a document is to blame for.
class BadField : public Error {
public:
    /// `code` is the name that OpenAI's API has for this kind of fault, if it has one.
    BadField(std::string path, const std::string& message, const char* code = nullptr)
        : Error(Kind::bad_input, message), path_(std::move(path)), code_(code) {}

    const std::string& path() const { return path_; }
    const char* code() const { return code_; }

private:
    std::string path_;
    const char* code_;
};

/// A value in an untrusted JSON document. It knows its path, so a getter that finds something of another kind throws
/// a `BadField` that names the place. A missing member reads as null, and a fallback stands in for null.
class Field {
public:
    static constexpr uint64_t small_bytes = 4 * mebibyte;

    /// The value must outlive this field and those that come from it.
    explicit Field(const nlohmann::ordered_json& value, std::string path = {});

    /// A document that its fields own. `max_bytes` also bounds the number of values, and with it the memory.
    static Field parse(std::string_view text, const std::string& origin, uint64_t max_bytes = small_bytes);

    /// Goes through an object of many small members, and holds only one of them at a time.
    static void for_each_member(std::string_view text, const std::string& origin, uint64_t max_bytes,
                                const std::function<void(const std::string& key, const Field& value)>& visit);

    const nlohmann::ordered_json& json() const { return *value_; }
    const std::string& path() const { return path_; }
    bool is_null() const;
    bool is_string() const;
    bool is_array() const;

    Field operator[](std::string_view key) const;
    /// This value, unless it is null and `other` is not.
    Field or_else(const Field& other) const { return is_null() && !other.is_null() ? other : *this; }

    std::string string(std::optional<std::string_view> fallback = {}) const;
    bool boolean(std::optional<bool> fallback = {}) const;
    int64_t integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
    double real() const;
    float real(float least, float most, float fallback) const;
    float positive_real(std::optional<float> fallback = {}) const;
    std::vector<Field> items() const;
    /// Null counts as an empty array.
    void for_each(const std::function<void(const Field&)>& visit) const;
    std::vector<std::pair<std::string, Field>> members() const;

    /// Throws "PATH is VALUE; expected `expected`".
    [[noreturn]] void reject(std::string_view expected) const;
    void expect(bool holds, std::string_view expected) const;

private:
    Field child(const nlohmann::ordered_json& value, std::string_view step) const;
    Field member(const nlohmann::ordered_json& value, std::string_view key) const;

    std::shared_ptr<const nlohmann::ordered_json> value_;
    std::string path_;  ///< such as "messages[0].role" or "config.json: rope_scaling.factor"
    bool is_document_ = false;
};

}  // namespace moe
