#include "moe-run/server/routes.h"

#include <ctime>

#include "libmoe/json/field.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {
namespace {

/// Clients differ on whether the address that they are given ends in /v1.
std::string_view short_path(const HttpRequest& request) {
    std::string_view path = request.path;
    path.remove_prefix(path.starts_with("/v1/") ? 3 : 0);
    path.remove_suffix(path.ends_with('/') ? 1 : 0);
    return path;
}

void check_method(const HttpRequest& request, std::string_view method) {
    if (request.method != method && (request.method != "HEAD" || method != "GET")) {
        throw Refusal(405, fmt::format("{:.100} takes {}, not {:.20}", request.path, method, request.method));
    }
}

/// The answer to a browser that asks whether a page may send its request.
HttpResponse leave_to_send(const HttpRequest& preflight) {
    return {.headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers",
                         preflight.wanted_headers.empty() ? "Authorization, *" : preflight.wanted_headers},
                        {"Access-Control-Allow-Private-Network", "true"}}};
}

}  // namespace

Routes::Routes(ServedModel model, JobQueue& queue, const Access& access)
    : model_(std::move(model)), queue_(queue), access_(access), started_(std::time(nullptr)) {}

Json Routes::model_card() const {
    return {{"id", model_.name},
            {"object", "model"},
            {"created", started_},
            {"owned_by", "libmoe"},
            {"max_model_len", model_.context}};
}

std::optional<HttpResponse> Routes::route(const HttpRequest& request) {
    const std::string_view path = short_path(request);
    access_.check_sender(request);
    if (request.method == "OPTIONS") {
        return leave_to_send(request);
    }
    if (path == "/health") {
        check_method(request, "GET");
        queue_.check_open();
        return HttpResponse{200, R"({"status":"ok"})"};
    }
    access_.client_of(request);
    if (path == "/chat/completions" || path == "/completions") {
        check_method(request, "POST");
        queue_.check_room();
        return std::nullopt;
    }
    if (path == "/models" || path.starts_with("/models/")) {
        check_method(request, "GET");
        const Json list = {{"object", "list"}, {"data", Json::array({model_card()})}};
        return HttpResponse{200, json_text(path == "/models" ? list : model_card())};
    }
    if (path == "/metrics") {
        check_method(request, "GET");
        return HttpResponse{200, queue_.metrics().text(queue_.size()), "text/plain; version=0.0.4; charset=utf-8"};
    }
    throw Refusal(404, fmt::format("there is no {:.100}; this server has /v1/chat/completions, /v1/completions, "
                                   "/v1/models, /health and /metrics",
                                   request.path));
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request) try {
    return route(request);
} catch (const Refusal& refusal) {
    return short_path(request) == "/health" ? refusal.response() : refuse(refusal);
}

void Routes::handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) try {
    const bool is_chat = short_path(request) == "/chat/completions";
    GenerationOptions options = model_.assistant.generation_options();
    options.cache_owner = std::to_string(access_.client_of(request));
    CompletionRequest wanted =
        read_request(parse_json(request.body, "the request's body"), is_chat, model_, std::move(options));
    queue_.submit(std::make_shared<Completion>(std::move(wanted), model_, exchange, queue_.metrics()));
} catch (const Refusal& refusal) {
    exchange->finish(refuse(refusal));
} catch (const BadField& error) {
    exchange->finish(refuse(Refusal(400, with_flags(error.what()), error.code(), error.path())));
} catch (const Error& error) {
    exchange->finish(refusal(error.kind() == Error::Kind::bad_input ? 400 : 500, error.what()));
} catch (const std::exception& error) {
    exchange->finish(refusal(500, error.what()));
}

HttpResponse Routes::refusal(int status, std::string_view message) {
    return refuse(Refusal(status, std::string(message)));
}

HttpResponse Routes::refuse(const Refusal& refusal) {
    HttpResponse response = refusal.response();
    queue_.metrics().count_refusal();
    std::string reason = fmt::format("{:.300}", refusal.what());
    std::ranges::replace(reason, '\n', ' ');
    note(fmt::format("refused with {}: {}", response.status, reason));
    return response;
}

}  // namespace moe::program::server
