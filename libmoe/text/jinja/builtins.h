// The filters, tests, methods and functions that a template can call.
#pragma once

#include <deque>
#include <optional>
#include <span>

#include "libmoe/text/jinja/value.h"

namespace moe::jinja {

/// What lasts for one rendering.
struct Runtime {
    Budget budget;
    int depth = 0;  ///< Of the recursion.
    std::deque<Variables> namespaces = {};
};

/// The arguments of one call.
struct Call {
    Runtime& runtime;
    Value subject;  ///< What a filter, test or method applies to.
    Values positional;
    Variables named;

    /// The argument at `position`, or else the one called `name`, or else `fallback`.
    Value argument(size_t position, std::string_view name, const Value& fallback) const;

    /// Throws bad input when the argument is missing.
    Value argument(size_t position, std::string_view name) const;

    /// A string argument, or nothing when it is missing or none.
    std::optional<std::string> optional_string(size_t position, std::string_view name) const;
};

struct Builtin {
    std::string_view name;
    Value (*run)(const Call&);
    bool is_free = false;  ///< It pays for its own work, or does no more for a large value than for a small one.

    /// Runs it, and pays for reading the arguments and writing the result.
    Value operator()(const Call& call) const;
};

/// Null when there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// These two throw bad input for an unknown name.
Value apply_filter(std::string_view name, const Call& call);
bool apply_test(std::string_view name, const Call& call);

// These two give an undefined value for an unknown name.
Value find_method(const Value& object, std::string_view name);
Value find_function(std::string_view name);

/// The entries as tuples of key and value.
Values pairs_of(const Dict& dict);

}  // namespace moe::jinja
