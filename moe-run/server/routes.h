#pragma once

#include <atomic>

#include "moe-run/server/access.h"
#include "moe-run/server/catalog.h"
#include "moe-run/server/metrics.h"
#include "moe-run/server/protocols/refusal.h"

namespace moe::program::server {

/// What the routes work with. All of it outlives them.
struct Services {
    const Catalog& catalog;
    ModelPool& pool;
    Metrics& metrics;
    const Access& access;
    bool has_page;
};

/// What each path does.
class Routes final : public HttpHandler {
public:
    explicit Routes(Services services) : services_(services) {}

    /// Until then, requests that need a model are told that it is loading.
    void open() { is_open_ = true; }

    std::optional<HttpResponse> screen(const HttpRequest& request) override;
    void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) override;
    HttpResponse refusal(const HttpRequest& request, int status, std::string_view message) override;
    HttpHeaders common_headers(const HttpRequest& request) const override {
        return services_.access.cors_headers(request);
    }

private:
    void check_open() const;
    HttpResponse refuse(const Refusal& refusal, ErrorShape shape) const;

    Services services_;
    std::atomic<bool> is_open_ = false;
};

}  // namespace moe::program::server
