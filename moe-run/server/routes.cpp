#include "moe-run/server/routes.h"

#include "moe-run/server/protocols/completion.h"
#include "moe-run/server/protocols/embeddings.h"
#include "moe-run/server/protocols/ollama.h"
#include "moe-run/server/protocols/tokens.h"
#include "moe-run/server/status.h"
#include "moe-run/server/web/page.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {
namespace {

/// Clients compare it with the first version of Ollama that had a feature.
constexpr const char* ollama_version = "0.12.11";

/// Clients differ on whether the address that they are given ends in /v1.
std::string_view short_path(const HttpRequest& request) {
    std::string_view path = request.path;
    path.remove_prefix(path.starts_with("/v1/") ? 3 : 0);
    path.remove_suffix(path.ends_with('/') ? 1 : 0);
    return path;
}

ErrorShape errors_of(const HttpRequest& request) {
    const std::string_view path = short_path(request);
    return path.starts_with("/api/")       ? ErrorShape::ollama
           : path.starts_with("/messages") ? ErrorShape::anthropic
                                           : ErrorShape::openai;
}

/// Ollama's older clients call it `name`.
std::string model_named_in(const Json& body, const Catalog& catalog) {
    return catalog.resolve(Field(body)["model"].or_else(Field(body)["name"]).string(""));
}

Json model_listing(const Catalog& catalog, const std::string& name) {
    const ModelCard card = catalog.card(name);
    return {{"id", name},
            {"object", "model"},
            {"created", card.modified},
            {"owned_by", "libmoe"},
            {"max_model_len", card.context}};
}

Json list_models(const Services& services, std::string_view path, const Json& /*body*/) {
    constexpr std::string_view lead = "/models/";
    if (path.starts_with(lead)) {
        return model_listing(services.catalog, services.catalog.resolve(percent_decoded(path.substr(lead.size()))));
    }
    Json models = Json::array();
    for (const std::string& name : services.catalog.names()) {
        models.push_back(model_listing(services.catalog, name));
    }
    return {{"object", "list"}, {"data", std::move(models)}};
}

/// A route either looks something up, or needs its model loaded.
struct Route {
    std::string_view method;
    std::string_view path;
    Json (*look_up)(const Services& services, std::string_view path, const Json& body);
    void (*with_model)(Errand errand);
};

template <const Protocol& Spoken>
void complete(Errand errand) {
    start_completion(std::move(errand), Spoken);
}

template <const Protocol& Spoken>
void complete_or_load(Errand errand) {
    const Field body(errand.body);
    if (asks_nothing(body)) {
        errand.reply(ollama_loaded(body, errand.model->served().name, &Spoken == &ollama_chat));
    } else {
        start_completion(std::move(errand), Spoken);
    }
}

template <EmbeddingShape Shape>
void embed(Errand errand) {
    start_embeddings(std::move(errand), Shape);
}

template <Json (*Respond)(const Errand&)>
void reply_with(Errand errand) {  // NOLINT(performance-unnecessary-value-param): as the table has it
    errand.reply(Respond(errand));
}

Json properties(const Errand& errand) {
    return properties_of(*errand.model);
}

constexpr Route route_table[] = {
    {"POST", "/chat/completions", nullptr, complete<openai_chat>},
    {"POST", "/completions", nullptr, complete<openai_completions>},
    {"POST", "/responses", nullptr, complete<openai_responses>},
    {"POST", "/embeddings", nullptr, embed<EmbeddingShape::openai>},
    {"GET", "/models", list_models, nullptr},

    {"POST", "/messages", nullptr, complete<anthropic_messages>},
    {"POST", "/messages/count_tokens", nullptr, reply_with<counted_tokens>},

    {"POST", "/api/chat", nullptr, complete_or_load<ollama_chat>},
    {"POST", "/api/generate", nullptr, complete_or_load<ollama_generate>},
    {"POST", "/api/embed", nullptr, embed<EmbeddingShape::ollama>},
    {"POST", "/api/embeddings", nullptr, embed<EmbeddingShape::ollama_single>},
    {"GET", "/api/tags", [](const Services& with, auto, const Json&) { return ollama_tags(with.catalog); }, nullptr},
    {"GET", "/api/ps", [](const Services& with, auto, const Json&) { return ollama_ps(with.catalog, with.pool); },
     nullptr},
    {"GET", "/api/version",
     [](const Services&, auto, const Json&) {
         return Json({{"version", ollama_version}});
     },
     nullptr},
    {"POST", "/api/show",
     [](const Services& with, auto, const Json& body) {
         return ollama_show(with.catalog, model_named_in(body, with.catalog));
     },
     nullptr},

    {"POST", "/tokenize", nullptr, reply_with<tokenized>},
    {"POST", "/detokenize", nullptr, reply_with<detokenized>},
    {"POST", "/apply-template", nullptr, reply_with<applied_template>},
    {"GET", "/props", nullptr, reply_with<properties>},

    {"GET", "/status", [](const Services& with, auto, const Json&) { return status_of(with.pool); }, nullptr},
};

const Route& route_of(const HttpRequest& request) {
    const std::string_view path = short_path(request).starts_with("/models/") ? "/models" : short_path(request);
    const Route* found = std::ranges::find(route_table, path, &Route::path);
    if (found == std::end(route_table)) {
        throw Refusal(404, fmt::format("there is no {:.100}; this server has /v1/chat/completions, /v1/responses, "
                                       "/v1/messages, /api/chat and the others that docs/api.md lists",
                                       request.path));
    }
    return *found;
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

/// A GET names its model in the query.
Json body_of(const HttpRequest& request) {
    if (request.method != "POST") {
        return {{"model", request.parameter("model")}};
    }
    Json body = parse_json(request.body, "the request's body");
    Field(body, "the request").expect(body.is_object(), "an object");
    return body;
}

}  // namespace

void Routes::check_open() const {
    if (!is_open_ || interrupted()) {
        throw Refusal(503, is_open_ ? "the server is shutting down" : "the model is loading");
    }
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request) try {
    const std::string_view path = short_path(request);
    services_.access.check_sender(request);
    if (request.method == "OPTIONS") {
        return leave_to_send(request);
    }
    if (path == "/health") {
        check_method(request, "GET");
        check_open();
        return HttpResponse{200, R"({"status":"ok"})"};
    }
    if (std::optional<HttpResponse> file = services_.has_page ? page_file(request.path) : std::nullopt) {
        check_method(request, "GET");
        return file;
    }
    services_.access.client_of(request);
    if (path == "/metrics") {
        check_method(request, "GET");
        return HttpResponse{200, services_.metrics.text(services_.pool), "text/plain; version=0.0.4; charset=utf-8"};
    }
    const Route& route = route_of(request);
    check_method(request, route.method);
    if (route.with_model != nullptr) {
        check_open();
        for (const ModelPool::Loaded& only :
             services_.catalog.is_single() ? services_.pool.loaded() : std::vector<ModelPool::Loaded>()) {
            only.model->check_room();  // before the body is read
        }
    }
    return std::nullopt;
} catch (const std::exception&) {
    const Refusal refusal = Refusal::of_current_exception();
    return short_path(request) == "/health" ? refusal.response(ErrorShape::openai)
                                            : refuse(refusal, errors_of(request));
}

void Routes::handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) try {
    const Route& route = route_of(request);
    const auto body = std::make_shared<Json>(body_of(request));
    if (route.look_up != nullptr) {
        exchange->finish({200, json_text(route.look_up(services_, short_path(request), *body))});
        return;
    }
    const std::string name = model_named_in(*body, services_.catalog);
    const ErrorShape errors = errors_of(request);
    // Ollama's clients send a time of their own by default, which must not unload the one model of a server.
    const bool may_set_time = errors == ErrorShape::ollama && !services_.catalog.is_single();
    const std::optional<double> idle_seconds = may_set_time ? keep_alive_of(Field(*body)) : std::nullopt;
    if (idle_seconds == 0.0 && asks_nothing(Field(*body)) && !body->contains("input")) {
        services_.pool.release(name);
        exchange->finish({200, json_text(ollama_loaded(Field(*body), name, route.path == "/api/chat"))});
        return;
    }
    const auto errand = [this, &route, body, exchange, errors,
                         client = services_.access.client_of(request)](const auto& model) {
        try {
            route.with_model({std::move(*body), model(), client, exchange, services_.metrics});
        } catch (const std::exception&) {
            exchange->finish(refuse(Refusal::of_current_exception(), errors));
        }
    };
    services_.pool.with_model(name, errand, idle_seconds);
} catch (const std::exception&) {
    exchange->finish(refuse(Refusal::of_current_exception(), errors_of(request)));
}

HttpResponse Routes::refusal(const HttpRequest& request, int status, std::string_view message) {
    return refuse(Refusal(status, std::string(message)), errors_of(request));
}

HttpResponse Routes::refuse(const Refusal& refusal, ErrorShape shape) const {
    HttpResponse response = refusal.response(shape);
    services_.metrics.count_refusal();
    std::string reason = fmt::format("{:.300}", refusal.what());
    std::ranges::replace(reason, '\n', ' ');
    note(fmt::format("refused with {}: {}", response.status, reason));
    return response;
}

}  // namespace moe::program::server
