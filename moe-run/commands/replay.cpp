#include "libmoe/experts/replay.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "moe-run/files/input.h"
#include "moe-run/options.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {

void run(const ReplayCommand& options) {
    const double fraction = options.cache_fraction.value_or(0.25F);
    const double uploads = options.uploads_a_token.value_or(8);
    if (!(fraction >= 0 && fraction <= 1)) {
        throw bad_input("--cache-fraction is {:g}; expected a number from 0 to 1", fraction);
    }
    if (!(uploads >= 0 && std::isfinite(uploads))) {
        throw bad_input("--uploads-per-token is {:g}; expected a number from 0 up", uploads);
    }
    const RecordedRoutes routes = read_routes(read_text(options.routes_file), options.routes_file);
    std::ranges::for_each(routes.notes, [](const std::string& text) { note("note: " + text); });
    const int named = std::ranges::max(routes.experts);
    const int experts = options.experts.value_or(named);
    if (experts < named) {
        throw bad_input("--experts is {}, and {} names expert {}", experts, options.routes_file, named - 1);
    }
    if (std::ranges::all_of(routes.tokens, &RecordedToken::is_prompt)) {
        throw bad_input("{} has no decode rows, which are what the hit rate counts", options.routes_file);
    }

    std::vector<CacheableLayer> layers;
    int all_experts = 0;
    for (const int in_layer : routes.experts) {
        all_experts += layers.emplace_back(CacheableLayer{in_layer > 0 ? experts : 0, 1}).experts;
    }
    const ReplayResult result = replay_routes(routes, layers, std::lround(fraction * all_experts), uploads);
    const nlohmann::ordered_json fields = {{"hit_rate", result.hit_rate()},
                                           {"uploads_per_token", result.uploads_a_token()},
                                           {"decode_tokens", result.decode_tokens},
                                           {"cached_experts", result.slots},
                                           {"experts", all_experts}};
    print(options.json ? fields.dump(2) + "\n"
                       : fmt::format("{:.1f} % hits over {} decoded tokens, with {} of {} experts cached and {:.1f} "
                                     "uploads a token\n",
                                     100 * result.hit_rate(), result.decode_tokens, result.slots, all_experts,
                                     result.uploads_a_token()));
}

}  // namespace moe::program
