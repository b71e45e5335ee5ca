#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>

#include "core/error.h"

namespace moe::test {

/// Checks that `action` throws an error of this kind whose message holds `words`.
inline void check_error(Error::Kind kind, const std::string& words, const std::function<void()>& action) {
    INFO("expected: ", words);
    try {
        action();
        FAIL_CHECK("nothing was thrown");
    } catch (const Error& error) {
        const std::string message = error.what();
        INFO("thrown: ", message);
        CHECK(error.kind() == kind);
        CHECK(message.find(words) != std::string::npos);
    }
}

/// What a progress callback throws. It is no `std::exception`, since anything at all must come through.
struct Interruption {};

}  // namespace moe::test
