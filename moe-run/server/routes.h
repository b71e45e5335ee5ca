#pragma once

#include "moe-run/server/access.h"
#include "moe-run/server/job_queue.h"
#include "moe-run/server/protocols/refusal.h"

namespace moe::program::server {

/// What each path does.
class Routes final : public HttpHandler {
public:
    Routes(ServedModel model, JobQueue& queue, const Access& access);

    std::optional<HttpResponse> screen(const HttpRequest& request) override;
    void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) override;
    HttpResponse refusal(int status, std::string_view message) override;
    HttpHeaders common_headers(const HttpRequest& request) const override { return access_.cors_headers(request); }

private:
    std::optional<HttpResponse> route(const HttpRequest& request);
    Json model_card() const;
    HttpResponse refuse(const Refusal& refusal);

    ServedModel model_;
    JobQueue& queue_;
    const Access& access_;
    int64_t started_;
};

}  // namespace moe::program::server
