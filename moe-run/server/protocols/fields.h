#pragma once

#include <fmt/format.h>

#include <climits>
#include <cmath>

#include "moe-run/server/protocols/refusal.h"

namespace moe::program::server {

/// The members of a request's body. One of the wrong type or range is refused by its name.
class Fields {
public:
    explicit Fields(const Json& object) : object_(object) {}

    const Json& operator[](const char* name) const { return member_of(object_, name); }

    void expect(const char* name, bool holds, std::string_view expected) const {
        if (!holds) {
            throw Refusal(400, fmt::format("{} is {}; expected {}", name, describe_json((*this)[name]), expected),
                          nullptr, name);
        }
    }

    /// Null passes too.
    const Json& of_type(const char* name, Json::value_t type) const {
        const Json& value = (*this)[name];
        expect(name, value.is_null() || value.type() == type, fmt::format("a JSON {}", Json(type).type_name()));
        return value;
    }

    bool flag(const char* name, bool otherwise) const {
        return of_type(name, Json::value_t::boolean).is_null() ? otherwise : (*this)[name].get<bool>();
    }

    void read(const char* name, float& target, float least, float most) const {
        if (const Json& value = (*this)[name]; !value.is_null()) {
            expect(name, value.is_number() && value >= least && value <= most,
                   fmt::format("a number from {} to {}", least, most));
            target = value.get<float>();
        }
    }

    /// A number too large for an int means the same as the largest.
    void read(const char* name, int& target, int least, int most = INT_MAX) const {
        if (const Json& value = (*this)[name]; !value.is_null()) {
            const double number = value.is_number() ? std::min<double>(value.get<double>(), INT_MAX) : NAN;
            expect(name, number >= least && number <= most && number == std::trunc(number),
                   fmt::format("a whole number from {}{}", least, most == INT_MAX ? "" : fmt::format(" to {}", most)));
            target = static_cast<int>(number);
        }
    }

private:
    const Json& object_;
};

/// Refuses each field of another server's API that would change the result and is not built, unless its value is
/// neutral.
void refuse_unsupported(const Fields& fields);

}  // namespace moe::program::server
