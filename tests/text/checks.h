#pragma once

#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "core/error.h"

namespace moe::test {

/// Checks that `action` throws bad input whose message contains `words`.
template <class Action>
void check_bad_input(std::string_view words, const Action& action) {
    const std::string expected(words);
    CAPTURE(expected);
    try {
        action();
        FAIL_CHECK("nothing was thrown");
    } catch (const Error& error) {
        const std::string message = error.what();
        CAPTURE(message);
        CHECK(error.kind() == Error::Kind::bad_input);
        CHECK(message.find(words) != std::string::npos);
    }
}

}  // namespace moe::test
