// The choice of drafts, with no model and a clock of its own.
#include <doctest/doctest.h>

#include "bench/schedule/scripted_drafts.h"

namespace moe::test {
namespace {

Drafting costs_of(double token_cost, double pass_cost) {
    Drafting drafting = {.pass_cost = pass_cost};
    for (int tokens = 1; tokens <= max_decode_tokens; ++tokens) {
        drafting.step_costs[tokens] = 1 + token_cost * (tokens - 1);
    }
    return drafting;
}

/// With the best fixed length, for one who knows the acceptance and the costs.
double best_gain(const Drafting& costs, double acceptance) {
    Plan plan;
    plan.limits.draft_tokens = max_decode_tokens - 1;
    plan.drafting = costs;
    return predict_draft_gain(plan, acceptance);
}

std::vector<int32_t> looked_up(const std::vector<int32_t>& read, int32_t pending, int count) {
    Draft draft = {0, read, pending};
    const std::unique_ptr<Drafter> lookup = make_lookup_drafter();
    for (Draft* own = &draft; count > 0; --count) {
        lookup->extend({&own, 1});
    }
    return draft.tokens;
}

TEST_CASE("drafts cost next to nothing where they cannot pay, and come near the best where they can") {
    for (const double token_cost : {0.05, 0.3, 0.6, 0.95}) {
        for (const double pass_cost : {0.03, 0.1, 0.4}) {
            for (const double acceptance : {0.0, 0.3, 0.6, 0.85, 1.0}) {
                const Drafting costs = costs_of(token_cost, pass_cost);
                const double gain = schedule::gain_of({costs, costs, acceptance, 1, 512, 0.1});
                INFO(token_cost, " ", pass_cost, " ", acceptance);
                CHECK(gain >= std::max(0.97, 0.88 * best_gain(costs, acceptance)));
            }
        }
    }
}

TEST_CASE("a wrong prediction of the costs is corrected, in either direction") {
    const Drafting cheap = costs_of(0.1, 0.05), middling = costs_of(0.5, 0.05), dear = costs_of(0.95, 0.2);
    CHECK(schedule::gain_of({cheap, dear, 0.7, 1, 512, 0.1}) >= 0.97);
    CHECK(schedule::gain_of({middling, cheap, 0.8, 1, 512, 0.1}) >= 0.88 * best_gain(cheap, 0.8));
}

TEST_CASE("several sequences share the room for drafts, and eight leave none") {
    const Drafting costs = costs_of(0.1, 0.05);
    CHECK(schedule::gain_of({costs, costs, 0.85, 3}) > 1.4);
    CHECK(schedule::gain_of({costs, costs, 0.85, 8}) == doctest::Approx(1));
}

TEST_CASE("lookup follows the longest match, the latest of equal ones, and goes on into its own guesses") {
    using Tokens = std::vector<int32_t>;
    CHECK(looked_up({1, 2, 3, 7, 8, 9, 2, 3, 5, 6, 1, 2}, 3, 2) == Tokens{7, 8});
    CHECK(looked_up({2, 3, 7, 9, 2, 3, 5, 6, 2}, 3, 2) == Tokens{5, 6});
    CHECK(looked_up({4, 5, 4}, 5, 5) == Tokens{4, 5, 4, 5, 4});
    CHECK(looked_up({1, 3, 4, 2}, 3, 2).empty());
    CHECK(looked_up({}, 3, 2).empty());
}

}  // namespace
}  // namespace moe::test
