#include "libmoe/experts/cache_policy.h"

#include <doctest/doctest.h>

#include <map>
#include <set>

#include "libmoe/experts/replay.h"
#include "tests/support/numbers.h"

namespace moe::test {
namespace {

using Swaps = std::span<const CachePolicy::Swap>;

void deliver(CachePolicy& policy, Swaps swaps) {
    for (const CachePolicy::Swap& swap : swaps) {
        policy.arrived(swap.slot);
    }
}

void use(CachePolicy& policy, ExpertId id, int tokens) {
    for (int token = 0; token < tokens; ++token) {
        policy.open_batch(1);
        policy.count_use(id);
    }
}

TEST_CASE("a use halves in 32 tokens, and a batch counts as its tokens would one by one") {
    const CacheableLayer layer = {4, 1};
    CachePolicy single({&layer, 1}, 1);
    use(single, {0, 0}, 1);
    use(single, {0, 1}, 32);
    CHECK(single.score_of({0, 0}) == doctest::Approx(0.5));

    CachePolicy batched({&layer, 1}, 1);
    batched.open_batch(32);
    for (int token = 0; token < 32; ++token) {
        batched.count_use({0, 1});
    }
    CHECK(batched.score_of({0, 1}) == doctest::Approx(single.score_of({0, 1})).epsilon(1e-4));
}

TEST_CASE("an expert takes a slot only when it leads by a whole use, and is held only once it has arrived") {
    const CacheableLayer layer = {4, 1};
    CachePolicy policy({&layer, 1}, 1);
    use(policy, {0, 2}, 1);
    deliver(policy, policy.fill());
    use(policy, {0, 3}, 1);
    CHECK(policy.choose(8).empty());
    use(policy, {0, 3}, 1);
    const Swaps swaps = policy.choose(8);
    REQUIRE(swaps.size() == 1);
    CHECK((swaps[0].outgoing.expert == 2 && swaps[0].incoming.expert == 3));
    CHECK((!policy.holds({0, 2}) && !policy.holds({0, 3})));
    deliver(policy, swaps);
    CHECK(policy.holds({0, 3}));
}

TEST_CASE("with nothing known, the layers fill evenly") {
    const std::vector<CacheableLayer> layers(4, {8, 1});
    CachePolicy policy(layers, 12);
    std::map<int, int> of_layer;
    for (const CachePolicy::Swap& swap : policy.fill()) {
        ++of_layer[swap.incoming.layer];
    }
    CHECK(of_layer == std::map<int, int>{{0, 3}, {1, 3}, {2, 3}, {3, 3}});
}

TEST_CASE("under random use, slots never overlap, and hold each expert at most once and no fixed one") {
    Random random(1);
    const std::vector<int> fixed = {1, 4};
    int swap_count = 0;
    for (int round = 0; round < 200; ++round) {
        std::vector<CacheableLayer> layers(1 + random() % 5);
        for (CacheableLayer& layer : layers) {
            layer = {static_cast<int>(random() % 3) * 6, 5 + random() % 3, std::span(fixed).first(random() % 3)};
        }
        const size_t cache_bytes = random() % 200;
        CachePolicy policy(layers, cache_bytes);
        std::map<size_t, std::pair<int, int>> at_offset;
        const auto follow = [&](Swaps swaps, size_t end_bytes) {
            for (const auto& [slot, incoming, outgoing, gain] : swaps) {
                const size_t offset = policy.offset_of(slot);
                REQUIRE(at_offset.contains(offset) == (outgoing.layer >= 0));
                REQUIRE((outgoing.layer < 0 || at_offset[offset] == std::pair(outgoing.layer, outgoing.expert)));
                at_offset.erase(offset);
                if (incoming.layer >= 0) {
                    REQUIRE(std::ranges::count(layers[incoming.layer].fixed, incoming.expert) == 0);
                    at_offset[offset] = {incoming.layer, incoming.expert};
                    policy.arrived(slot);
                    ++swap_count;
                }
            }
            std::set<std::pair<int, int>> seen;
            size_t used_bytes = 0;
            for (const auto& [offset, id] : at_offset) {
                REQUIRE((offset >= used_bytes && seen.insert(id).second && policy.holds({id.first, id.second})));
                used_bytes = offset + layers[id.first].expert_bytes;
            }
            REQUIRE(used_bytes <= end_bytes);
        };
        for (int step = 0; step < 40; ++step) {
            policy.open_batch(1);
            const auto layer = static_cast<int>(random() % layers.size());
            for (int count = 0; count < 3 && layers[layer].experts > 0; ++count) {
                policy.count_use({layer, static_cast<int>(random() % layers[layer].experts)});
            }
            const size_t end_bytes = step % 8 == 7 ? random() % (cache_bytes + 1) : cache_bytes;
            follow(policy.close_from(end_bytes), end_bytes);
            const Swaps swaps = policy.choose(2);
            REQUIRE(swaps.size() <= 2);
            follow(swaps, end_bytes);
            policy.reopen();
        }
    }
    CHECK(swap_count > 2000);
}

TEST_CASE("a replay keeps to its budget, and follows routes that move") {
    RecordedRoutes routes = {{{true, 0, {{0, 0}, {0, 1}}}}, {8}};
    for (int position = 1; position <= 100; ++position) {
        routes.tokens.push_back({false, position, {{0, 6}, {0, 7}}});
    }
    const CacheableLayer layer = {8, 1};
    const ReplayResult frozen = replay_routes(routes, {&layer, 1}, 2, 0);
    CHECK((frozen.hits == 0 && frozen.uploads == 0 && frozen.visits == 200));
    // Both lead after two tokens, and arrive during the third.
    CHECK(replay_routes(routes, {&layer, 1}, 2, 8).hits == 2 * 97);
    // The credit allows an upload after tokens 4 and 8.
    CHECK(replay_routes(routes, {&layer, 1}, 2, 0.25).hits == 95 + 91);
    CHECK(max_used(routes, {&layer, 1}, 2)[0] == std::vector{6, 7});
}

}  // namespace
}  // namespace moe::test
