#include "libmoe/model/forecast.h"

#include <algorithm>

#include "core/error.h"
#include "libmoe/experts/replay.h"

namespace moe {
namespace {

void check_model(const Plan& plan, const RecordedRoutes& routes, std::string_view name) {
    for (size_t layer = 0; layer < std::max(routes.experts.size(), plan.layers.size()); ++layer) {
        const int named = layer < routes.experts.size() ? routes.experts[layer] : 0;
        const int present = layer < plan.layers.size() ? plan.sizes.layers[layer].experts : 0;
        if (named > present || (named == 0 && present > 0)) {
            throw bad_input("{} is of another model: in layer {} it {}, and this one has {} experts", name, layer,
                            named == 0 ? "has no routes" : fmt::format("names expert {}", named - 1), present);
        }
    }
}

}  // namespace

RecordedRoutes sample_of(const RecordedRoutes& routes, int stretches, int decoded_tokens) {
    constexpr int max_prompt_tokens = 256;  // The cache has forgotten any before those.
    const int64_t all = std::ranges::count(routes.tokens, false, &RecordedToken::is_prompt);
    const int64_t period = std::max<int64_t>(decoded_tokens, (all + stretches - 1) / stretches);
    RecordedRoutes sample = {{}, routes.experts};
    int64_t decoded = 0;
    for (auto token = routes.tokens.begin(), prompt = token; token != routes.tokens.end(); ++token) {
        if (token->is_prompt) {
            continue;
        }
        if (decoded++ % period < decoded_tokens) {
            sample.tokens.insert(sample.tokens.end(), token - std::min<int64_t>(max_prompt_tokens, token - prompt),
                                 token + 1);
        }
        prompt = token + 1;
    }
    return sample;
}

void apply_routes(Plan& plan, const RecordedRoutes& routes, std::string_view name) {
    check_model(plan, routes, name);
    const RecordedRoutes sample = sample_of(routes, 8, 512);
    for (int place = 0; place < std::ssize(plan.gpus); ++place) {
        const ExpertPool& pool = plan.gpus[place].pool;
        if (pool.cache_bytes == 0) {
            continue;
        }
        std::vector<CacheableLayer> layers(plan.layers.size());
        std::vector<std::vector<int>> excluded(layers.size());
        for (size_t index = 0; index < layers.size(); ++index) {
            const ModelSizes::Layer& size = plan.sizes.layers[index];
            for (int id = 0; id < size.experts && plan.runs_on(index, place); ++id) {
                if (plan.owner_of(index, id) != place ||
                    std::ranges::binary_search(plan.layers[index].gpu_experts, id)) {
                    excluded[index].push_back(id);
                }
                layers[index] = {size.experts, size.expert_bytes, excluded[index]};
            }
        }
        if (const ReplayResult result = replay_routes(sample, layers, pool.cache_bytes, pool.uploads_a_token);
            result.visits > 0) {
            plan.gpus[place].hit_rate = result.hit_rate();
        }
        const std::vector<std::vector<int>> experts = max_used(routes, layers, pool.cache_bytes);
        for (size_t index = 0; index < layers.size(); ++index) {
            std::vector<int>& cached = plan.layers[index].first_cached;
            std::erase_if(cached, [&](int id) { return plan.owner_of(index, id) == place; });
            cached.insert(cached.end(), experts[index].begin(), experts[index].end());
            std::ranges::sort(cached);
        }
    }
}

}  // namespace moe
