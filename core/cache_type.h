#pragma once

#include <string_view>

namespace moe {

/// How keys or values are stored. The quantised types round as llama.cpp's of the same names do.
enum class CacheType { f16, q8_0, q5_1, q4_0 };

struct CacheTypes {
    CacheType keys = CacheType::f16;
    CacheType values = CacheType::f16;

    bool operator==(const CacheTypes&) const = default;
};

std::string_view name_of(CacheType type);

/// Takes a name in lower case. For any other it throws bad input, which calls the text `what`.
CacheType cache_type_named(std::string_view what, std::string_view name);

}  // namespace moe
