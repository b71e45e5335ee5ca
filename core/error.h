#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace moe {

/// The one exception that the library throws. Its message names the thing, the value found and the value expected.
class Error : public std::runtime_error {
public:
    enum class Kind {
        bad_input,  ///< The caller can mend it: a flag, a file, a plan that cannot fit.
        failure,    ///< Anything else.
    };

    Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

    Kind kind() const { return kind_; }

private:
    Kind kind_;
};

template <class... Args>
[[nodiscard]] Error bad_input(fmt::format_string<Args...> format, Args&&... args) {
    return {Error::Kind::bad_input, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
[[nodiscard]] Error failure(fmt::format_string<Args...> format, Args&&... args) {
    return {Error::Kind::failure, fmt::format(format, std::forward<Args>(args)...)};
}

}  // namespace moe
