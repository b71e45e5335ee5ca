#include "libmoe/experts/replay.h"

#include <algorithm>

namespace moe {
namespace {

bool is_served(std::span<const CacheableLayer> layers, ExpertId id) {
    return id.layer < std::ssize(layers) && id.expert < layers[id.layer].experts &&
           !std::ranges::binary_search(layers[id.layer].fixed, id.expert);
}

void count_batch(CachePolicy& policy, std::span<const CacheableLayer> layers, std::span<const RecordedToken> batch) {
    policy.open_batch(static_cast<int>(batch.size()));
    for (const RecordedToken& token : batch) {
        for (const ExpertId id : token.uses) {
            if (is_served(layers, id)) {
                policy.count_use(id);
            }
        }
    }
}

void deliver(CachePolicy& policy, std::span<const CachePolicy::Swap> swaps) {
    for (const CachePolicy::Swap& swap : swaps) {
        policy.arrived(swap.slot);
    }
}

}  // namespace

ReplayResult replay_routes(const RecordedRoutes& routes, std::span<const CacheableLayer> layers, size_t cache_bytes,
                           double uploads_a_token) {
    CachePolicy policy(layers, cache_bytes);
    ReplayResult result = {policy.slots()};
    std::span<const CachePolicy::Swap> arriving;
    double credit = 0;
    for (auto token = routes.tokens.begin(); token != routes.tokens.end();) {
        if (token->is_prompt) {
            const auto end = std::find_if(token, routes.tokens.end(), [](const auto& next) { return !next.is_prompt; });
            count_batch(policy, layers, {token, end});
            token = end;
            continue;
        }
        if (result.decode_tokens++ == 0) {
            deliver(policy, policy.fill());
        }
        for (const ExpertId id : token->uses) {
            result.visits += is_served(layers, id) ? 1 : 0;
            result.hits += is_served(layers, id) && policy.holds(id) ? 1 : 0;
        }
        count_batch(policy, layers, {token, 1});
        deliver(policy, arriving);
        credit = next_credit(credit, uploads_a_token);
        arriving = policy.choose(static_cast<int>(std::min<double>(credit, policy.slots())));
        credit -= static_cast<double>(arriving.size());
        result.uploads += std::ssize(arriving);
        ++token;
    }
    return result;
}

std::vector<std::vector<int>> max_used(const RecordedRoutes& routes, std::span<const CacheableLayer> layers,
                                       size_t cache_bytes) {
    CachePolicy policy(layers, cache_bytes);
    count_batch(policy, layers, routes.tokens);
    std::vector<std::vector<int>> experts(layers.size());
    for (const CachePolicy::Swap& swap : policy.fill()) {
        if (swap.gain > 0) {
            experts[swap.incoming.layer].push_back(swap.incoming.expert);
        }
    }
    std::ranges::for_each(experts, std::ranges::sort);
    return experts;
}

}  // namespace moe
