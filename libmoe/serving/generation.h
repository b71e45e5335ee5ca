#pragma once

#include "core/stopwatch.h"
#include "libmoe/serving/scheduler.h"
#include "libmoe/text/chat_format.h"
#include "libmoe/text/sampler.h"

namespace moe {

struct GenerationOptions {
    SamplerOptions sampling = {};
    int max_tokens = -1;        ///< negative for no limit
    int min_tokens = 0;         ///< that come before anything can end the answer but `max_tokens`
    int reasoning_budget = -1;  ///< tokens after which the reasoning is closed for the model; negative for no limit
    std::vector<std::string> stops = {};
    std::vector<Token> stop_tokens = {};
    std::vector<Token> allowed_tokens = {};  ///< none for all
    bool ignore_end = false;                 ///< never choose a token that ends the answer
    bool single_call = false;
    std::vector<std::pair<Token, float>> biases = {};
    std::optional<int> logprobs = {};  ///< how many of the likeliest tokens to report beside the chosen one
    bool reuses_prefix = true;
    std::string cache_owner = {};  ///< Only jobs with the same one share what they have read.
};

/// By the model's own logits, before any bias, penalty or temperature.
struct TokenLogprobs {
    struct Entry {
        Token token;
        double logprob;
    };

    Entry chosen;
    std::vector<Entry> likeliest;
};

/// A job that samples an answer and parses it. A subclass takes it to whoever asked.
class Generation : public Job {
public:
    enum class Reason { stop, tool_calls, length, context_full, cancelled, failed };

    struct Usage {
        int prompt_tokens = 0;
        int cached_tokens = 0;
        int read_tokens = 0;  ///< of the prompt so far, less the cached
        int generated_tokens = 0;
        int reasoning_tokens = 0;  ///< of those
        int drafted_tokens = 0;    ///< that the model has checked
        int accepted_tokens = 0;   ///< of those
        double prompt_seconds = 0;
        double decode_seconds = 0;  ///< from the first token to the last

        int unread_tokens() const { return prompt_tokens - cached_tokens - read_tokens; }
        double prompt_speed() const { return prompt_seconds > 0 ? read_tokens / prompt_seconds : 0; }
        double decode_speed() const { return decode_seconds > 0 ? (generated_tokens - 1) / decode_seconds : 0; }
    };

    /// Throws bad input for an option outside its range.
    Generation(Tokenizer tokenizer, Prompt prompt, GenerationOptions options);

    std::span<const Token> prompt() const final { return prompt_.tokens; }
    std::optional<std::string> cache_owner() const final;
    void on_progress(int cached, int read) final;
    void on_draft(int drafted, int accepted) final;
    std::optional<Token> next(std::span<float> logits) final;
    void finish(Ending ending, std::string_view error) final;

    /// As OpenAI's API names it, where it has such a reason.
    static const char* name_of(Reason reason);

    const Usage& usage() const { return usage_; }
    /// The stop string that has ended the answer, or an empty one.
    const std::string& stopped_at() const { return prompt_.parser.stopped_at(); }

protected:
    const Tokenizer& tokenizer() const { return tokenizer_; }

    virtual void on_prompt_progress() {}
    /// Once for each token, and once more for what was held back. There may be no parts.
    virtual void on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) = 0;
    virtual void on_end(Reason reason, std::string_view error) = 0;

private:
    void check_tokens() const;
    void steer(std::span<float> logits) const;
    void constrain(std::span<float> logits) const;
    std::optional<Token> forced_token();
    void follow(Token token);
    Token choose(std::span<float> logits, std::optional<TokenLogprobs>& logprobs);
    AnswerParts within_call_limit(AnswerParts parts);

    Tokenizer tokenizer_;
    Prompt prompt_;
    GenerationOptions options_;
    Sampler sampler_;
    std::vector<Token> end_tokens_;
    std::span<const Token> forced_;  ///< still to come, whatever the model would choose
    std::vector<float> biased_;
    Usage usage_;
    std::optional<Stopwatch> stopwatch_;
    int calls_ = 0;
    bool has_stopped_ = false;
};

}  // namespace moe
