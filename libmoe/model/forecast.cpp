#include "libmoe/model/forecast.h"

#include "libmoe/core/error.h"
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

void foresee(Plan& plan, const RecordedRoutes& routes, std::string_view name) {
    check_model(plan, routes, name);
    for (int place = 0; place < std::ssize(plan.gpus); ++place) {
        const ExpertPool& pool = plan.gpus[place].pool;
        if (pool.cache_bytes == 0) {
            continue;
        }
        std::vector<CacheableLayer> layers(plan.layers.size());
        for (size_t index = 0; index < layers.size(); ++index) {
            if (const ModelSizes::Layer& size = plan.sizes.layers[index]; plan.layers[index].dense == place) {
                layers[index] = {size.experts, size.expert_bytes, plan.layers[index].gpu_experts};
            }
        }
        if (const ReplayResult result = replay_routes(routes, layers, pool.cache_bytes, pool.uploads_a_token);
            result.visits > 0) {
            plan.gpus[place].hit_rate = result.hit_rate();
        }
        const std::vector<std::vector<int>> experts = most_used(routes, layers, pool.cache_bytes);
        for (size_t index = 0; index < layers.size(); ++index) {
            if (plan.layers[index].dense == place) {
                plan.layers[index].first_cached = experts[index];
            }
        }
    }
}

}  // namespace moe
