#pragma once

#include "libmoe/serving/model_pool.h"
#include "moe-run/server/http/http.h"
#include "moe-run/server/metrics.h"

namespace moe::program::server {

/// A request that has got its model.
struct Errand {
    Json body;
    ModelPool::Handle model;
    std::string client;  ///< Requests share what has been read only if this is the same.
    std::shared_ptr<Exchange> exchange;
    Metrics& metrics;

    void reply(const Json& response) const { exchange->finish({200, json_text(response)}); }
};

}  // namespace moe::program::server
