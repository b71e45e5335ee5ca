// JSON's numbers, within bounds.
#pragma once

#include "libmoe/json/json.h"
#include "libmoe/text/constraints/grammar.h"

namespace moe::constraints {

struct Bound {
    Json number;
    bool is_lower;
    bool is_exclusive;
};

/// A number with bounds has no exponent, and with a fraction it has no more digits than a double keeps.
Expression numbers_within(Grammar& grammar, const std::vector<Bound>& bounds, bool only_integers);

}  // namespace moe::constraints
