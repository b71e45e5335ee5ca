#include "core/metadata.h"

#include <array>

#include "core/error.h"

namespace moe {
namespace {

const char* kind_of(const Metadata::Value& value) {
    constexpr std::array kinds = {"an integer",         "a real number",          "a string",
                                  "a list of integers", "a list of real numbers", "a list of strings"};
    return kinds.at(value.index());
}

}  // namespace

template <class T>
const T& Metadata::get(std::string_view key) const {
    const auto entry = entries_.find(key);
    if (entry == entries_.end()) {
        throw bad_input("the model's metadata lacks {}", key);
    }
    const T* value = std::get_if<T>(&entry->second);
    if (value == nullptr) {
        throw bad_input("the model's {} is {}; expected {}", key, kind_of(entry->second), kind_of(T{}));
    }
    return *value;
}

int64_t Metadata::integer(std::string_view key, std::optional<int64_t> fallback) const {
    return fallback && !contains(key) ? *fallback : get<int64_t>(key);
}

double Metadata::real(std::string_view key, std::optional<double> fallback) const {
    return fallback && !contains(key) ? *fallback : get<double>(key);
}

std::string_view Metadata::string(std::string_view key, std::optional<std::string_view> fallback) const {
    return fallback && !contains(key) ? *fallback : std::string_view(get<std::string>(key));
}

const Metadata::Integers& Metadata::integers(std::string_view key) const {
    return get<Integers>(key);
}

const Metadata::Reals& Metadata::reals(std::string_view key) const {
    return get<Reals>(key);
}

const Metadata::Strings& Metadata::strings(std::string_view key) const {
    return get<Strings>(key);
}

}  // namespace moe
