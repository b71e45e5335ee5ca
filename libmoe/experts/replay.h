// Runs the cache's policy over recorded routes.
#pragma once

#include <cstdint>

#include "libmoe/experts/route_file.h"

namespace moe {

struct ReplayResult {
    int slots = 0;
    int decode_tokens = 0;
    int64_t visits = 0;  ///< of the decoded tokens, to experts that the cache serves
    int64_t hits = 0;
    int64_t uploads = 0;  ///< while decoding

    double hit_rate() const { return visits > 0 ? static_cast<double>(hits) / static_cast<double>(visits) : 0; }
    double uploads_a_token() const { return decode_tokens > 0 ? static_cast<double>(uploads) / decode_tokens : 0; }
};

/// The cache starts with the experts that the first prompt used most, and those uploads are not counted. Every later
/// prompt adds to the scores alone. An upload takes a token to arrive, during which its slot serves nothing.
ReplayResult replay_routes(const RecordedRoutes& routes, std::span<const CacheableLayer> layers, size_t cache_bytes,
                           double uploads_a_token);

/// For each layer, ascending: the experts that fill the cache best over all the routes.
std::vector<std::vector<int>> max_used(const RecordedRoutes& routes, std::span<const CacheableLayer> layers,
                                       size_t cache_bytes);

}  // namespace moe
