#include "libmoe/serving/generation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "libmoe/core/error.h"

namespace moe {
namespace {

TokenOdds odds_of(Token chosen, std::span<const float> logits, size_t count) {
    const float peak = *std::ranges::max_element(logits);
    double total = 0;
    std::vector<TokenOdds::Entry> likeliest;
    for (Token token = 0; token < std::ssize(logits); ++token) {
        total += std::exp(logits[token] - peak);
        if (likeliest.size() < count || (count > 0 && logits[token] > likeliest.back().logprob)) {
            const auto place = std::ranges::upper_bound(likeliest, static_cast<double>(logits[token]), std::greater(),
                                                        &TokenOdds::Entry::logprob);
            likeliest.insert(place, {token, logits[token]});
            likeliest.resize(std::min(likeliest.size(), count));
        }
    }
    const double offset = peak + std::log(total);
    for (TokenOdds::Entry& entry : likeliest) {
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
      stops_(options_.stops) {
    for (const auto& [token, bias] : options_.biases) {
        if (token < 0 || token >= tokenizer_.size()) {
            throw bad_input("there is a bias for token {}; expected 0 to {}", token, tokenizer_.size() - 1);
        }
    }
    for (Token token = 0; options_.ignore_end && token < tokenizer_.size(); ++token) {
        if (tokenizer_.ends_generation(token)) {
            options_.biases.emplace_back(token, -std::numeric_limits<float>::infinity());
        }
    }
    for (const Token token : prompt_.tokens) {
        sampler_.accept(token);
    }
    usage_.prompt_tokens = static_cast<int>(prompt_.tokens.size());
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

Token Generation::choose(std::span<float> logits, std::optional<TokenOdds>& odds) {
    logits = logits.first(std::min<size_t>(logits.size(), tokenizer_.size()));
    std::span<float> biased = logits;
    if (options_.logprobs && !options_.biases.empty()) {
        biased_.assign(logits.begin(), logits.end());
        biased = biased_;
    }
    for (const auto& [token, bias] : options_.biases) {
        if (token < std::ssize(biased)) {
            biased[token] += bias;
        }
    }
    const Token token = sampler_.sample(biased);
    sampler_.accept(token);
    if (options_.logprobs) {
        odds = odds_of(token, logits, *options_.logprobs);
    }
    return token;
}

std::optional<Token> Generation::next(std::span<float> logits) {
    if (options_.max_tokens == 0) {
        return std::nullopt;
    }
    if (!prompt_.opening.empty()) {
        on_output(within_call_limit(std::exchange(prompt_.opening, {})), std::nullopt);
    }
    std::optional<TokenOdds> odds;
    const Token token = choose(logits, odds);
    if (++usage_.generated_tokens > 1 && stopwatch_) {
        usage_.decode_seconds = stopwatch_->seconds();
    }
    const std::string_view piece = tokenizer_.piece(token);
    const bool is_control = tokenizer_.is_control(token);
    if (tokenizer_.ends_generation(token) || (is_control && stops_.contains(piece))) {
        has_stopped_ = true;
        return std::nullopt;
    }
    const bool is_hidden = is_control && !(prompt_.parser && prompt_.parser->reads(piece));
    const std::string text = stops_.push(is_hidden ? "" : piece);
    has_stopped_ = stops_.has_stopped();
    on_output(parse(text), odds);
    return has_stopped_ || usage_.generated_tokens == options_.max_tokens ? std::nullopt : std::optional(token);
}

AnswerParts Generation::parse(const std::string& text) {
    if (prompt_.parser) {
        return within_call_limit(prompt_.parser->push(text));
    }
    return text.empty() ? AnswerParts() : AnswerParts{{AnswerPart::Kind::content, text}};
}

AnswerParts Generation::within_call_limit(AnswerParts parts) {
    std::erase_if(parts, [&](const AnswerPart& part) {
        calls_ += part.kind == AnswerPart::Kind::call ? 1 : 0;
        const bool is_beyond = options_.single_call && calls_ > 1;
        has_stopped_ = has_stopped_ || is_beyond;
        return is_beyond;
    });
    return parts;
}

void Generation::finish(Ending ending, std::string_view error) {
    if (ending == Ending::failed) {
        on_end(Reason::failed, error);
        return;
    }
    AnswerParts parts = parse(stops_.flush());
    if (prompt_.parser) {
        const AnswerParts last = within_call_limit(prompt_.parser->finish(!has_stopped_));
        parts.insert(parts.end(), last.begin(), last.end());
    }
    if (!parts.empty()) {
        on_output(parts, std::nullopt);
    }
    if (ending == Ending::complete) {
        on_end(!has_stopped_ ? Reason::length : calls_ > 0 ? Reason::tool_calls : Reason::stop, {});
    } else {
        on_end(ending == Ending::cancelled ? Reason::cancelled : Reason::context_full, {});
    }
}

}  // namespace moe
