#include "core/cache_type.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace moe {
namespace {

constexpr std::array<std::string_view, 4> names = {"f16", "q8_0", "q5_1", "q4_0"};

}  // namespace

std::string_view name_of(CacheType type) {
    return names.at(static_cast<size_t>(type));
}

CacheType cache_type_named(std::string_view what, std::string_view name) {
    const auto* found = std::ranges::find(names, name);
    if (found == names.end()) {
        throw bad_input("{} is \"{}\"; expected one of {}", what, name, fmt::join(names, ", "));
    }
    return static_cast<CacheType>(found - names.begin());
}

}  // namespace moe
