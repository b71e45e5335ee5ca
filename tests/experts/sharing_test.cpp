#include <doctest/doctest.h>

#include <vector>

#include "core/expert_sharing.h"

namespace moe::test {
namespace {

TEST_CASE("the split lets the link and the CPU finish together") {
    const std::vector<float> visits(12, 1);
    ExpertCosts costs = {.cpu_read = 1, .upload = 2};
    CHECK(best_split(costs, {visits}).streamed == 4);
    CHECK(best_split(costs, {visits}).seconds == 8);
    // The GPU is busy for longer than the CPU needs for all of them.
    CHECK(best_split(costs, {visits, 1, 12}).streamed == 0);
    // Through the ring an upload costs the CPU more than it saves.
    CHECK(best_split(costs, {visits, 1, 0, true}).streamed == 0);
    // Calling on the CPU at all would cost more than its share saves.
    costs.token_crossing = 1;
    CHECK(best_split(costs, {visits, 17}).streamed == 12);
}

TEST_CASE("the busiest experts go to the GPU") {
    const std::vector<float> visits = {600, 500, 2, 2, 1, 1};
    const Split split = best_split({.cpu_read = 1, .cpu_visit = 0.1, .upload = 10}, {visits});
    CHECK(split.streamed == 2);
    CHECK(split.cpu_seconds == doctest::Approx(4));
}

}  // namespace
}  // namespace moe::test
