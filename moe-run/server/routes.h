#pragma once

#include "moe-run/server/job_queue.h"
#include "moe-run/server/refusal.h"

namespace moe::program::server {

/// What each path does, and who may ask.
class Routes final : public HttpHandler {
public:
    /// With an empty key, anyone may.
    Routes(ServedModel model, JobQueue& queue, std::string api_key);

    std::optional<HttpResponse> screen(const HttpRequest& request) override;
    void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) override;
    HttpResponse refusal(int status, std::string_view message) override;
    HttpHeaders common_headers() const override;

private:
    std::optional<HttpResponse> route(const HttpRequest& request);
    void check_key(const HttpRequest& request) const;
    Json model_card() const;
    HttpResponse refuse(const Refusal& refusal);

    ServedModel model_;
    JobQueue& queue_;
    std::string api_key_;
    int64_t started_;
};

}  // namespace moe::program::server
