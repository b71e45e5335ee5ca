#include "moe-run/server/protocols/completion.h"

#include "moe-run/terminal/answering.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {
namespace {

constexpr double longest_gap_seconds = 2;
constexpr double progress_log_seconds = 5;

/// What the choices of one request share. Once they are queued, only the model's thread uses it.
struct Response {
    Errand errand;
    ErrorShape errors;
    std::unique_ptr<AnswerWriter> writer = {};
    std::vector<Outcome> outcomes = {};
    size_t ended_choices = 0;
    bool has_failed = false;
    Stopwatch age = {}, since_event = {};

    bool is_streamed() const { return writer->delivery().is_streamed; }

    void open() {
        const auto [type, text] =
            is_streamed() ? writer->stream_filler() : AnswerWriter::Filler{"application/json", "\n"};
        errand.exchange->keep_alive(type, text);  // JSON may begin with white space.
        if (is_streamed()) {
            errand.exchange->send(writer->opening());
        }
        age = since_event = {};
    }

    void send(std::string events) {
        if (!events.empty() && !has_failed) {
            errand.exchange->send(std::move(events));
            since_event = {};
        }
    }

    void fail(const Refusal& refusal) {
        has_failed = true;
        errand.exchange->finish(is_streamed() ? HttpResponse{200, writer->failure(refusal)} : refusal.response(errors));
    }
};

/// One choice on its way to a client.
class Completion final : public Generation {
public:
    Completion(CompletionRequest request, std::shared_ptr<Response> response, int choice)
        : Generation(response->errand.model->served().assistant.tokenizer(), std::move(request.prompt),
                     std::move(request.options)),
          response_(std::move(response)),
          choice_(choice) {}

    bool is_cancelled() const override { return response_->has_failed || response_->errand.exchange->is_abandoned(); }

private:
    void on_prompt_progress() override {
        const Usage& now = usage();
        if (now.read_tokens == 0) {
            since_logged_ = {};
        } else if (since_logged_.seconds() > progress_log_seconds && now.unread_tokens() > 0) {
            note(fmt::format("{:.8} has read {}", response_->writer->id(), describe_progress(now)));
            since_logged_ = {};
        }
        pulse_if_silent();
    }

    void on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) override {
        first_output_seconds_ = first_output_seconds_.value_or(response_->age.seconds());
        AnswerWriter& writer = *response_->writer;
        AnswerParts shown = parts;
        std::erase_if(shown, [&](const AnswerPart& part) {
            return part.kind == AnswerPart::Kind::reasoning && !writer.delivery().shows_reasoning;
        });
        try {
            response_->send(writer.add(choice_, shown, logprobs));
        } catch (const Error& error) {
            response_->fail({500, error.what()});
        }
        pulse_if_silent();
    }

    /// A long prompt gives no output, and a long call is held back until it ends.
    void pulse_if_silent() {
        if (response_->is_streamed() && response_->since_event.seconds() > longest_gap_seconds) {
            response_->send(response_->writer->pulse(choice_));
        }
    }

    void on_end(Reason reason, std::string_view error) override {
        Response& response = *response_;
        const char* name = name_of(reason);
        response.errand.metrics.count_request(name, usage(), first_output_seconds_);
        note(fmt::format("{:.8} {}{}{}. {}", response.writer->id(), name, error.empty() ? "" : ": ", error,
                         describe_speeds(usage())));
        if (reason == Reason::failed) {
            response.fail({500, std::string(error)});
        } else if (reason == Reason::cancelled) {
            response.fail(
                {503, "the server is shutting down"});  // Or else the client has gone, and will not read this.
        } else {
            response.outcomes[choice_] = {reason, usage(), stopped_at(), response.age.seconds()};
            response.send(response.writer->end_choice(choice_, response.outcomes[choice_]));
            if (++response.ended_choices == response.outcomes.size()) {
                response.errand.exchange->finish({200, response.writer->ending(response.outcomes)});
            }
        }
    }

    std::shared_ptr<Response> response_;
    int choice_;
    Stopwatch since_logged_;
    std::optional<double> first_output_seconds_;
};

}  // namespace

void start_completion(Errand errand, const Protocol& protocol) {
    const ModelPool::Handle model = errand.model;
    const ServedModel& served = model->served();
    if (model->embedding_width() > 0) {
        throw bad_input("{} gives embeddings, and writes no text", served.name);
    }
    Json original = std::exchange(errand.body, {});
    Json body = protocol.translate == nullptr ? std::exchange(original, {}) : protocol.translate(Field(original));
    const bool is_chat = protocol.is_chat && (protocol.translate == nullptr || !body.contains("prompt"));
    const bool may_have_choices = body.contains("n") || body.contains("n_cmpl");

    const auto response = std::make_shared<Response>(Response{std::move(errand), protocol.errors});
    std::vector<std::shared_ptr<Job>> jobs;
    do {
        GenerationOptions options = served.assistant.generation_options();
        options.cache_owner = response->errand.client;
        CompletionRequest request =
            read_request(may_have_choices ? body : std::exchange(body, {}), is_chat, served, std::move(options));
        request.options.sampling.seed += jobs.size();
        if (jobs.empty()) {
            response->outcomes.resize(request.delivery.choices);
            response->writer = protocol.make_writer({request.delivery, served.name, served.assistant.tokenizer(),
                                                     static_cast<int>(request.prompt.tokens.size())},
                                                    original);
        }
        jobs.push_back(std::make_shared<Completion>(std::move(request), response, static_cast<int>(jobs.size())));
    } while (jobs.size() < response->outcomes.size());
    model->submit(std::move(jobs), [&] { response->open(); });
}

}  // namespace moe::program::server
