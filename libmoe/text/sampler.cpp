#include "libmoe/text/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "core/error.h"

namespace moe {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// e^x for x <= 0, to about the precision of a float. C libraries round `exp` differently, while plain arithmetic is
/// the same everywhere. It has no branches, so loops over it are vectorized.
float portable_exp(float x) {
    constexpr float lowest = -87;  // Below this, 2^n would leave the normal floats.
    constexpr int exponent_bias = 127;
    constexpr int mantissa_bits = 23;
    // The bits of a negative float grow with its magnitude.
    x = std::bit_cast<float>(std::min(std::bit_cast<uint32_t>(x), std::bit_cast<uint32_t>(lowest)));
    // e^x = 2^n e^r, with r small enough for a short Taylor series.
    const auto n = static_cast<int32_t>(x * std::numbers::log2e_v<float> - 0.5F);
    const float r = x - static_cast<float>(n) * std::numbers::ln2_v<float>;
    const float series = 1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r / 720)))));
    return series * std::bit_cast<float>((n + exponent_bias) << mantissa_bits);
}

/// A token's probability relative to that of the best token.
float weight(float logit, float best_logit, float temperature = 1) {
    return portable_exp((logit - best_logit) / temperature);
}

/// The sum of `term(0)` to `term(count - 1)`, in a fixed order that suits vector registers.
template <class Term>
double sum_of(size_t count, const Term& term) {
    constexpr size_t lanes = 64;
    std::array<double, lanes> sums{};
    for (size_t start = 0; start < count; start += lanes) {
        const size_t width = std::min(lanes, count - start);
        for (size_t lane = 0; lane < width; ++lane) {
            sums[lane] += term(start + lane);
        }
    }
    return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void require(bool holds, std::string_view name, double value, std::string_view expected) {
    if (!holds || !std::isfinite(value)) {
        throw bad_input("{} is {:g}; expected {}", name, value, expected);
    }
}

}  // namespace

Sampler::Sampler(const SamplerOptions& options) : options_(options), random_(options.seed) {
    require(options.temperature >= 0, "temperature", options.temperature, "0 or more");
    require(options.top_k >= 0, "top_k", options.top_k, "0 or more");
    require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "0 to 1");
    require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "0 to 1");
    require(true, "presence_penalty", options.presence_penalty, "a finite number");
    require(true, "frequency_penalty", options.frequency_penalty, "a finite number");
    require(options.repeat_penalty > 0, "repeat_penalty", options.repeat_penalty, "more than 0");
    require(options.repeat_last_n >= -1, "repeat_last_n", options.repeat_last_n, "-1 or more");
}

Token Sampler::sample(std::span<const float> logits) {
    logits = penalize(logits);
    const bool is_greedy = options_.temperature == 0;
    keep_top_k(logits, is_greedy ? 1 : std::max(options_.top_k, 1));
    const Candidate best = candidates_.front();
    if (is_greedy) {
        return best.token;
    }
    // Min-p and top-p both keep a run of the likeliest tokens, so min-p can go first and spare top-p most of its
    // sorting, as long as top-p takes its share of the weight that there was before.
    const double total = options_.top_k > 0 ? total_weight(best.logit, 1) : gather_contenders(logits, best.logit);
    keep_min_p(best.logit);
    if (options_.top_p < 1) {
        keep_top_p(best.logit, options_.top_p * total);
    }
    return draw(best.logit);
}

void Sampler::accept(Token token) {
    recent_.push_back(token);
    ++recent_counts_[token];
    if (options_.repeat_last_n >= 0 && std::ssize(recent_) > options_.repeat_last_n) {
        if (--recent_counts_[recent_.front()] == 0) {
            recent_counts_.erase(recent_.front());
        }
        recent_.pop_front();
    }
}

std::span<const float> Sampler::penalize(std::span<const float> logits) {
    if (options_.repeat_penalty == 1 && options_.frequency_penalty == 0 && options_.presence_penalty == 0) {
        return logits;
    }
    penalized_.assign(logits.begin(), logits.end());
    for (const auto& [token, count] : recent_counts_) {
        if (token >= 0 && token < std::ssize(logits)) {
            float& logit = penalized_[token];
            logit = logit > 0 ? logit / options_.repeat_penalty : logit * options_.repeat_penalty;
            logit -= static_cast<float>(count) * options_.frequency_penalty + options_.presence_penalty;
        }
    }
    return penalized_;
}

/// One pass, in which nearly every logit costs one comparison with the worst that is still in the running.
void Sampler::keep_top_k(std::span<const float> logits, size_t count) {
    candidates_.clear();
    float bar = -infinity;
    for (size_t token = 0; token < logits.size(); ++token) {
        const float logit = logits[token];
        if (logit <= bar) [[likely]] {
            continue;
        }
        if (!std::isfinite(logit)) {
            throw failure("the logit of token {} is {}, so generation stops; the model's file may be damaged", token,
                          logit);
        }
        candidates_.push_back({static_cast<Token>(token), logit});
        if (candidates_.size() == 2 * count) {
            std::nth_element(candidates_.begin(), candidates_.begin() + count - 1, candidates_.end());
            candidates_.resize(count);
            bar = candidates_.back().logit;
        }
    }
    if (candidates_.empty()) {
        throw failure("none of the {} logits allows a token", logits.size());
    }
    std::sort(candidates_.begin(), candidates_.end());
    candidates_.resize(std::min(count, candidates_.size()));
}

/// Without top-k: takes every token that min-p and top-p might keep. Gives the weight of all, if top-p needs it.
double Sampler::gather_contenders(std::span<const float> logits, float best_logit) {
    const auto weight_of = [&](size_t token) { return weight(logits[token], best_logit); };
    const double total = options_.top_p < 1 ? sum_of(logits.size(), weight_of) : 0;
    // Tokens lighter than this cannot, even all together, make up the share that top-p leaves out.
    const double too_light = (1 - options_.top_p) * total / static_cast<double>(logits.size());
    constexpr double margin = 0.01;  // So that the rounding of `log` decides nothing.
    const double bar = std::log(std::max<double>(too_light, options_.min_p)) - margin;
    candidates_.clear();
    for (size_t token = 0; token < logits.size(); ++token) {
        if (logits[token] - best_logit > bar) {
            candidates_.push_back({static_cast<Token>(token), logits[token]});
        }
    }
    return total;
}

void Sampler::keep_min_p(float best_logit) {
    if (options_.min_p > 0) {
        std::erase_if(candidates_,
                      [&](const Candidate& one) { return weight(one.logit, best_logit) < options_.min_p; });
    }
}

/// Sorts only as far as it reads, in stretches that grow.
void Sampler::keep_top_p(float best_logit, double wanted_weight) {
    constexpr ptrdiff_t first_stretch = 256;
    constexpr ptrdiff_t growth = 8;
    const auto begin = candidates_.begin();
    ptrdiff_t sorted = 0;
    ptrdiff_t kept = 0;
    double kept_weight = 0;
    do {
        if (kept == sorted) {
            sorted = std::min(std::max(first_stretch, growth * sorted), std::ssize(candidates_));
            std::nth_element(begin + kept, begin + sorted, candidates_.end());
            std::sort(begin + kept, begin + sorted);
        }
        kept_weight += weight(candidates_[kept++].logit, best_logit);
    } while (kept_weight < wanted_weight && kept < std::ssize(candidates_));
    candidates_.resize(kept);
}

double Sampler::total_weight(float best_logit, float temperature) const {
    return sum_of(candidates_.size(),
                  [&](size_t at) { return weight(candidates_[at].logit, best_logit, temperature); });
}

Token Sampler::draw(float best_logit) {
    // The standard fixes the engine's output but not a distribution's, so the top 53 bits are scaled by hand.
    const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
    const double target = uniform * total_weight(best_logit, options_.temperature);
    double passed = 0;
    for (const Candidate& candidate : candidates_) {
        passed += weight(candidate.logit, best_logit, options_.temperature);
        if (passed > target) {
            return candidate.token;
        }
    }
    return candidates_.back().token;
}

}  // namespace moe
