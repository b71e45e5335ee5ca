#pragma once

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace moe {

/// Why the latest system call failed.
inline std::string last_error() {
    return std::generic_category().message(errno);
}

/// Empty if the variable is not set.
inline std::string environment(const char* variable) {
    const char* value = std::getenv(variable);
    return value != nullptr ? value : "";
}

}  // namespace moe
