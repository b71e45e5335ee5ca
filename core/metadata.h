#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace moe {

/// The key-value pairs of a model file. Integers of every width, and booleans, are held as `int64_t`.
class Metadata {
public:
    using Integers = std::vector<int64_t>;
    using Reals = std::vector<double>;
    using Strings = std::vector<std::string>;
    using Value = std::variant<int64_t, double, std::string, Integers, Reals, Strings>;
    using Entries = std::map<std::string, Value, std::less<>>;

    void set(std::string key, Value value) { entries_.insert_or_assign(std::move(key), std::move(value)); }
    bool contains(std::string_view key) const { return entries_.contains(key); }
    const Entries& entries() const { return entries_; }

    // Each getter throws bad input for a value of another kind, and for a missing key that has no fallback.
    int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
    double real(std::string_view key, std::optional<double> fallback = {}) const;
    std::string_view string(std::string_view key, std::optional<std::string_view> fallback = {}) const;
    const Integers& integers(std::string_view key) const;
    const Reals& reals(std::string_view key) const;
    const Strings& strings(std::string_view key) const;

private:
    template <class T>
    const T& get(std::string_view key) const;

    Entries entries_;
};

}  // namespace moe
