// The server. This thread loads and unloads the models, each model has a thread that runs it, and those of `HttpServer`
// talk to the clients.
#include <cmath>
#include <csignal>

#include "moe-run/server/model_loading.h"
#include "moe-run/server/routes.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

void check_serve_flags(const ServeCommand& options) {
    const bool is_for_one = !options.model.path.empty() || !options.model.hub_name.empty() || options.alias ||
                            options.run.trace_file || options.run.routes_file;
    if (options.several.is_wanted() && is_for_one) {
        throw bad_input(
            "-m, -hf, -a, --trace and --record-routes are for a server with one model; with several, name each "
            "in the file of --models-preset");
    }
    if (!(options.pause_seconds.value_or(0) >= 0)) {
        throw bad_input("--max-pause is {}; expected 0 or more seconds", *options.pause_seconds);
    }
    if (options.prefix_folder) {
        PrefixStore::prepare_folder(*options.prefix_folder);
    }
}

ModelPool::Options pool_options(const ServeCommand& options, server::Catalog& catalog, server::Metrics& metrics) {
    constexpr int usual_idle_seconds = 1800;  // A large model takes minutes to load again.
    const int idle_seconds = options.several.idle_seconds.value_or(catalog.is_single() ? -1 : usual_idle_seconds);
    return {.open = [&](const std::string& name) { return server::begin_loading(catalog, name); },
            .should_stop = interrupted,
            .on_unload =
                [&](const HostedModel& model, std::string_view why) {
                    metrics.retire(model);
                    note(fmt::format("Unloading {}, since {}", model.served().name, why));
                },
            .max_models = options.several.max_loaded == 0 ? SIZE_MAX : options.several.max_loaded,
            .idle_seconds = idle_seconds < 0 ? HUGE_VAL : idle_seconds,
            .queue_length = static_cast<size_t>(options.queue_length)};
}

std::string what_is_served(const server::Catalog& catalog, const ModelPool& pool) {
    if (!catalog.is_single()) {
        const size_t count = catalog.names().size();
        return fmt::format("with {} {} to load on demand", count, count == 1 ? "model" : "models");
    }
    const ModelPool::Handle model = pool.loaded().front().model;
    const size_t cache_bytes = model->cache_budget_bytes();
    return fmt::format("for {} at a time with {} tokens each, and {} of RAM for prefixes",
                       model->plan().limits.sequences, model->plan().limits.context,
                       cache_bytes == SIZE_MAX ? "any amount" : format_bytes(cache_bytes));
}

void serve(const ServeCommand& options) {
    using namespace server;
    check_serve_flags(options);
    const Access access(options.access);
    Catalog catalog(options);
    Metrics metrics;
    ModelPool pool(pool_options(options, catalog, metrics));

    // It listens before the load, so that a port in use fails early.
    Routes routes({catalog, pool, metrics, access, !options.has_no_page});
    HttpServer http({options.host, options.port, std::chrono::seconds(options.timeout_seconds),
                     std::chrono::seconds(options.heartbeat_seconds)},
                    routes);
    if (access.key_count() > 0) {
        note(access.key_count() == 1 ? "Clients need the API key"
                                     : fmt::format("Clients need one of {} API keys", access.key_count()));
    } else if (!http.is_on_loopback()) {
        note("warning: other machines can reach this server, and it asks for no key; see --api-key");
    }
    for (const std::string& name : catalog.first_to_load()) {
        pool.load(name);
    }
    routes.open();
    note(fmt::format("Listening on {}, {}", http.url(), what_is_served(catalog, pool)));
    pool.serve();
    note("Shutting down");
    pool.stop();
}

}  // namespace

void run(const ServeCommand& options) {
    catch_termination();
    std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads is no reason to stop.
    std::signal(SIGXFSZ, SIG_IGN);  // Nor is a prefix that outgrows a limit on the size of files.
    try {
        serve(options);
    } catch (const Error& error) {
        if (!interrupted()) {
            throw;
        }
        note(error.what());  // To stop during the download or the load is no failure.
    }
}

}  // namespace moe::program
