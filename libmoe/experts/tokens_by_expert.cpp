#include "libmoe/experts/tokens_by_expert.h"

#include <numeric>

namespace moe {

void TokensByExpert::sort(RowsOf<const Route> routes) {
    starts_.fill(0);
    for (int token = 0; token < routes.count; ++token) {
        for (const Route& route : std::span(routes[token], routes.width)) {
            ++starts_.at(route.expert + 1);
        }
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    visitors_.resize(starts_.back());
    auto next = starts_;
    for (int token = 0; token < routes.count; ++token) {
        for (const Route& route : std::span(routes[token], routes.width)) {
            visitors_[next[route.expert]++] = {token, route.weight};
        }
    }
}

}  // namespace moe
