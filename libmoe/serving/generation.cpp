#include "libmoe/serving/generation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "libmoe/text/constraint.h"

namespace moe {
namespace {

TokenLogprobs logprobs_of_logits(Token chosen, std::span<const float> logits, size_t count) {
    const float peak = *std::ranges::max_element(logits);
    double total = 0;
    std::vector<TokenLogprobs::Entry> likeliest;
    for (Token token = 0; token < std::ssize(logits); ++token) {
        total += std::exp(logits[token] - peak);
        if (likeliest.size() < count || (count > 0 && logits[token] > likeliest.back().logprob)) {
            const auto place = std::ranges::upper_bound(likeliest, static_cast<double>(logits[token]), std::greater(),
                                                        &TokenLogprobs::Entry::logprob);
            likeliest.insert(place, {token, logits[token]});
            likeliest.resize(std::min(likeliest.size(), count));
        }
    }
    const double offset = peak + std::log(total);
    for (TokenLogprobs::Entry& entry : likeliest) {
        entry.logprob -= offset;
    }
    return {{chosen, logits[chosen] - offset}, std::move(likeliest)};
}

}  // namespace

Generation::Generation(Tokenizer tokenizer, Prompt prompt, GenerationOptions options)
    : tokenizer_(std::move(tokenizer)),
      prompt_(std::move(prompt)),
      options_(std::move(options)),
      sampler_(options_.sampling),
      end_tokens_(options_.stop_tokens) {
    check_tokens();
    std::ranges::sort(options_.allowed_tokens);
    for (Token token = 0; token < tokenizer_.size(); ++token) {
        if (tokenizer_.ends_generation(token) ||
            (tokenizer_.is_control(token) && std::ranges::count(options_.stops, tokenizer_.piece(token)) > 0)) {
            end_tokens_.push_back(token);
        }
    }
    for (const Token token : prompt_.tokens) {
        sampler_.accept(token);
    }
    usage_.prompt_tokens = static_cast<int>(prompt_.tokens.size());
}

const char* Generation::name_of(Reason reason) {
    constexpr const char* names[] = {"stop", "tool_calls", "length", "length", "cancelled", "failed"};
    return names[static_cast<int>(reason)];
}

void Generation::check_tokens() const {
    const auto check = [&](Token token, std::string_view role) {
        if (token < 0 || token >= tokenizer_.size()) {
            throw bad_input("there is {} token {}; expected 0 to {}", role, token, tokenizer_.size() - 1);
        }
    };
    std::ranges::for_each(options_.biases, [&](const auto& bias) { check(bias.first, "a bias for"); });
    std::ranges::for_each(options_.stop_tokens, [&](Token token) { check(token, "a stop at"); });
    std::ranges::for_each(options_.allowed_tokens, [&](Token token) { check(token, "an allowed"); });
}

std::optional<std::string> Generation::cache_owner() const {
    return options_.reuses_prefix ? std::optional(options_.cache_owner) : std::nullopt;
}

void Generation::on_progress(int cached, int read) {
    usage_.cached_tokens = cached;
    usage_.read_tokens = read - cached;
    usage_.prompt_seconds = stopwatch_ ? stopwatch_->seconds() : 0;
    if (!stopwatch_ || read == usage_.prompt_tokens) {
        stopwatch_ = Stopwatch();
    }
    on_prompt_progress();
}

void Generation::on_draft(int drafted, int accepted) {
    usage_.drafted_tokens += drafted;
    usage_.accepted_tokens += accepted;
}

void Generation::steer(std::span<float> logits) const {
    constexpr float never = -std::numeric_limits<float>::infinity();
    const auto add = [&](Token token, float bias) {
        if (token < std::ssize(logits)) {
            logits[token] += bias;
        }
    };
    for (const auto& [token, bias] : options_.biases) {
        add(token, bias);
    }
    const bool is_early = usage_.generated_tokens < options_.min_tokens;
    for (const Token token : end_tokens_) {
        add(token, is_early || (options_.ignore_end && tokenizer_.ends_generation(token)) ? never : 0);
    }
    for (Token token = 0; !options_.allowed_tokens.empty() && token < std::ssize(logits); ++token) {
        add(token, std::ranges::binary_search(options_.allowed_tokens, token) ? 0 : never);
    }
}

void Generation::constrain(std::span<float> logits) const {
    std::vector<float> of_ends;
    for (const Token token : end_tokens_) {
        of_ends.push_back(token < std::ssize(logits) ? logits[token] : 0);
    }
    prompt_.constraint->mask(logits);
    for (size_t index = 0; index < of_ends.size() && prompt_.constraint->may_end(); ++index) {
        if (end_tokens_[index] < std::ssize(logits)) {
            logits[end_tokens_[index]] = of_ends[index];
        }
    }
}

std::optional<Token> Generation::forced_token() {
    const bool is_spent = options_.reasoning_budget >= 0 && usage_.reasoning_tokens >= options_.reasoning_budget;
    if (forced_.empty() && is_spent && prompt_.parser.is_reasoning()) {
        forced_ = prompt_.reasoning_end;
    }
    return forced_.empty() ? std::nullopt : std::optional(std::exchange(forced_, forced_.subspan(1)).front());
}

/// After the parser has read the token.
void Generation::follow(Token token) {
    prompt_.constraint->accept(token);
    if (prompt_.parser.is_reasoning() || prompt_.parser.is_quoting()) {
        prompt_.constraint->pass_over_calls();
    }
    has_stopped_ = has_stopped_ || prompt_.constraint->must_end();
}

Token Generation::choose(std::span<float> logits, std::optional<TokenLogprobs>& logprobs) {
    logits = logits.first(std::min<size_t>(logits.size(), tokenizer_.size()));
    std::span<float> biased = logits;
    if (options_.logprobs) {
        biased_.assign(logits.begin(), logits.end());
        biased = biased_;
    }
    steer(biased);
    if (prompt_.constraint) {
        constrain(biased);
    }
    const std::optional<Token> forced = forced_token();
    const Token token = forced ? *forced : sampler_.sample(biased);
    sampler_.accept(token);
    if (options_.logprobs) {
        logprobs = logprobs_of_logits(token, logits, *options_.logprobs);
    }
    return token;
}

std::optional<Token> Generation::next(std::span<float> logits) {
    if (options_.max_tokens == 0) {
        return std::nullopt;
    }
    if (usage_.generated_tokens == options_.min_tokens) {
        prompt_.parser.stop_at(options_.stops);
    }
    std::optional<TokenLogprobs> logprobs;
    const Token token = choose(logits, logprobs);
    if (++usage_.generated_tokens > 1 && stopwatch_) {
        usage_.decode_seconds = stopwatch_->seconds();
    }
    if (std::ranges::count(end_tokens_, token) > 0) {
        has_stopped_ = true;
        return std::nullopt;
    }
    const std::string_view piece = tokenizer_.piece(token);
    AnswerParser& parser = prompt_.parser;
    usage_.reasoning_tokens += parser.is_reasoning() ? 1 : 0;
    on_output(within_call_limit(tokenizer_.is_control(token) ? parser.push_control(piece) : parser.push(piece)),
              logprobs);
    has_stopped_ = parser.has_stopped();
    if (prompt_.constraint) {
        follow(token);
    }
    return has_stopped_ || usage_.generated_tokens == options_.max_tokens ? std::nullopt : std::optional(token);
}

AnswerParts Generation::within_call_limit(AnswerParts parts) {
    std::erase_if(parts, [&](const AnswerPart& part) {
        return part.kind == AnswerPart::Kind::call && ++calls_ > 1 && options_.single_call;
    });
    return parts;
}

void Generation::finish(Ending ending, std::string_view error) {
    if (ending == Ending::failed) {
        on_end(Reason::failed, error);
        return;
    }
    const AnswerParts parts = within_call_limit(prompt_.parser.finish(!has_stopped_));
    if (!parts.empty()) {
        on_output(parts, std::nullopt);
    }
    if (ending != Ending::complete) {
        on_end(ending == Ending::cancelled ? Reason::cancelled : Reason::context_full, {});
    } else if (has_stopped_ && prompt_.needs_call && calls_ == 0) {
        on_end(Reason::failed, "a tool call was required, and the model ended without a whole call of an allowed tool");
    } else {
        on_end(!has_stopped_ ? Reason::length : calls_ > 0 ? Reason::tool_calls : Reason::stop, {});
    }
}

}  // namespace moe
