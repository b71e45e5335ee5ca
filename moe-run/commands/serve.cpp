// An OpenAI-compatible server. This thread runs the model, and those of `HttpServer` talk to the clients.
#include <csignal>

#include "core/error.h"
#include "moe-run/server/routes.h"
#include "moe-run/terminal/answering.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

std::string model_name(const ServeCommand& options) {
    if (options.alias) {
        return *options.alias;
    }
    const std::filesystem::path path = options.model.path;
    if (path.empty()) {
        return options.model.hub_name;
    }
    return path.extension() == ".gguf" ? path.stem()
           : path.has_filename()       ? path.filename()
                                       : path.parent_path().filename();
}

void serve(const ServeCommand& options) {
    using namespace server;
    const Access access(options.access);
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    const Assistant assistant(file.metadata(), assistant_options(options.answers, file.metadata(), true));
    prompt_after(assistant.new_chat(), "Hi", assistant);  // A template that cannot work fails now.
    PlanInputs inputs = gather_inputs(file, description, options.placement);
    const Plan plan = inputs.solve(measurements());
    std::vector<std::string> files = options.access.key_files;
    files.push_back(options.answers.template_file.value_or(""));
    files.push_back(options.answers.system_prompt_file.value_or(""));
    RunLogs logs(options.run, file, options.placement, files);

    // It listens before the load: a port in use fails early, and its threads do not inherit this one's single core.
    JobQueue queue(plan.limits.sequences + options.queue_length);
    Routes routes({assistant, model_name(options), plan.limits.context,
                   std::min(description.vocabulary, assistant.tokenizer().size())},
                  queue, access);
    HttpServer http({options.host, options.port, std::chrono::seconds(options.timeout_seconds),
                     std::chrono::seconds(options.heartbeat_seconds)},
                    routes);
    if (access.key_count() > 0) {
        note(access.key_count() == 1 ? "Clients need the API key"
                                     : fmt::format("Clients need one of {} API keys", access.key_count()));
    } else if (!http.is_on_loopback()) {
        note("warning: other machines can reach this server, and it asks for no key; see --api-key");
    }
    announce(plan, inputs, options.placement);
    const std::unique_ptr<LoadedModel> model = load(inputs, plan, &logs);
    const size_t cache_bytes = options.answers.cache_bytes.value_or(usual_cache_bytes(plan));
    Scheduler scheduler(model->decoder(), assistant.tokenizer(), cache_bytes);
    queue.serve(scheduler, model->decoder(), [&] {
        note(fmt::format("Listening on {}, for {} at a time with {} tokens each, and {} of RAM for prefixes",
                         http.url(), plan.limits.sequences, plan.limits.context,
                         cache_bytes == SIZE_MAX ? "any amount" : format_bytes(cache_bytes)));
    });
}

}  // namespace

void run(const ServeCommand& options) {
    catch_termination();
    std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads is no reason to stop.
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
