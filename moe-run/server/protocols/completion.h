#pragma once

#include "libmoe/serving/request.h"
#include "moe-run/server/http/http.h"
#include "moe-run/server/metrics.h"

namespace moe::program::server {

/// An answer on its way to a client, in OpenAI's shapes.
class Completion final : public Generation {
public:
    Completion(CompletionRequest request, const ServedModel& model, std::shared_ptr<Exchange> exchange,
               Metrics& metrics);

    /// Once it is sure of a place in the queue, and before it runs.
    void accept();

    bool is_cancelled() const override { return exchange_->is_abandoned(); }

private:
    void on_prompt_progress() override;
    void on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) override;
    void on_end(Reason reason, std::string_view error) override;

    Json delta_of(const AnswerPart& part);
    Json whole_message() const;
    Json logprobs_of(std::span<const TokenLogprobs> logprobs);
    Json choice_of(Json message, std::span<const TokenLogprobs> logprobs, const Json& finish_reason);
    Json envelope_of(Json choices) const;
    Json with_usage(Json envelope) const;
    Json call_of(const Answer::Call& call, size_t index) const;
    void fail(int status, std::string_view message);

    Delivery delivery_;
    const ServedModel& model_;
    std::shared_ptr<Exchange> exchange_;
    Metrics& metrics_;
    std::string id_;
    int64_t created_;
    Stopwatch age_, since_event_, since_logged_;
    std::optional<double> first_output_seconds_;

    Answer answer_;  ///< unless it is streamed; and so the odds
    std::vector<TokenLogprobs> logprobs_;
    size_t streamed_calls_ = 0;
    size_t text_offset_ = 0;
    bool has_role_ = false;
};

}  // namespace moe::program::server
