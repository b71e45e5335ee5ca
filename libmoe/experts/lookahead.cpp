#include "libmoe/experts/lookahead.h"

#include <algorithm>
#include <utility>

namespace moe {
namespace {

/// A pace is that of about so many calls.
constexpr int remembered_calls = 128;
/// A guess costs the GPU a few microseconds, which is about this share of a call.
constexpr double least_saving = 0.02;

}  // namespace

Lookahead::Lookahead(cpu::Workers& workers, const EngineOptions& options, const Workload& workload)
    : workers_(workers), options_(options) {
    guesses_.reserve(static_cast<size_t>(max_decode_tokens) * workload.experts_used);
    listed_.reserve(workload.experts);
}

void Lookahead::Pace::add(double own_seconds, int own_experts) {
    constexpr double kept = 1 - 1.0 / remembered_calls;
    // A thread that lost its core must not decide the matter.
    const double most_seconds = calls > 0 ? 3 * own_experts * seconds / experts : own_seconds;
    calls = std::min(calls + 1, remembered_calls);
    seconds = kept * seconds + std::min(own_seconds, most_seconds);
    experts = kept * experts + own_experts;
}

bool Lookahead::is_decided() const {
    return std::min(read_.calls, unread_.calls) == remembered_calls;
}

bool Lookahead::pays() const {
    if (options_.lookahead != EngineOptions::Lookahead::where_it_pays) {
        return options_.lookahead == EngineOptions::Lookahead::always;
    }
    return !is_decided() || read_.seconds / read_.experts < (1 - least_saving) * unread_.seconds / unread_.experts;
}

bool Lookahead::wants_guesses() {
    constexpr unsigned steps_between_trials = 16;
    layer_ = -1;
    return pays() || ++steps_ % steps_between_trials == 0;
}

void Lookahead::expect(int layer, const cpu::SlicedExperts& experts, int count, RowsOf<const Route> guesses) {
    layer_ = layer;
    guesses_.assign(guesses.data, guesses.data + static_cast<size_t>(guesses.count) * guesses.width);
    listed_.clear();
    for (int rank = 0; rank < guesses.width; ++rank) {
        for (int token = 0; token < guesses.count; ++token) {
            const int expert = guesses[token][rank].expert;
            if (expert >= 0 && expert < count && experts.has(expert) && std::ranges::count(listed_, expert) == 0) {
                listed_.push_back(expert);
            }
        }
    }
    const unsigned calls_for_each_unread = !pays() ? 2 : is_decided() ? 32 : 4;
    has_read_ = options_.lookahead == EngineOptions::Lookahead::always || random_() % calls_for_each_unread != 0;
    if (has_read_) {
        options_.read_ahead ? options_.read_ahead(listed_) : cpu::read_ahead(workers_, experts, listed_);
    }
}

void Lookahead::learn(int layer, const cpu::SlicedExperts& experts, RowsOf<const Route> routes, double seconds,
                      ExpertCounts& counts) {
    if (std::exchange(layer_, -1) != layer || std::ssize(guesses_) != ptrdiff_t{routes.count} * routes.width) {
        return;
    }
    listed_.clear();
    for (int token = 0; token < routes.count; ++token) {
        const auto guessed = std::span(guesses_).subspan(static_cast<size_t>(token) * routes.width, routes.width);
        for (const Route& route : std::span(routes[token], routes.width)) {
            ++counts.guessed_visits;
            counts.right_guesses += std::ranges::count(guessed, route.expert, &Route::expert) > 0 ? 1 : 0;
            if (experts.has(route.expert) && std::ranges::count(listed_, route.expert) == 0) {
                listed_.push_back(route.expert);
            }
        }
    }
    if (!listed_.empty()) {
        (has_read_ ? read_ : unread_).add(seconds, static_cast<int>(listed_.size()));
    }
}

}  // namespace moe
