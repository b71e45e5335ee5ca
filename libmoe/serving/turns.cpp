#include "libmoe/serving/turns.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace moe {
namespace {

/// How far a party may get ahead. A change of turn costs some tens of microseconds, and what the caches held.
constexpr double lead_seconds = 0.025;

}  // namespace

Turns::Party::Party(Turns& turns, Need need, std::function<void()> make_way)
    : turns_(turns), need_(need), make_way_(std::move(make_way)) {
    const std::lock_guard lock(turns_.mutex_);
    turns_.parties_.push_back(this);
}

Turns::Party::~Party() {
    leave();
    const std::lock_guard lock(turns_.mutex_);
    std::erase(turns_.parties_, this);
}

bool Turns::Party::conflicts_with(const Party& other) const {
    return &other != this && (need_ == Need::machine || other.need_ == Need::machine ||
                              (need_ == Need::all_cores && other.need_ == Need::all_cores));
}

const Turns::Party* Turns::Party::first_rival_that_waits() const {
    const Party* first = nullptr;
    for (const Party* other : turns_.parties_) {
        if (other->state_ == State::waiting && conflicts_with(*other) &&
            (first == nullptr || other->used_seconds_ < first->used_seconds_)) {
            first = other;
        }
    }
    return first;
}

bool Turns::Party::may_go() const {
    const Party* rival = first_rival_that_waits();
    return (rival == nullptr || used_seconds_ <= rival->used_seconds_) &&
           std::ranges::none_of(turns_.parties_, [&](const Party* other) {
               return other->state_ == State::holding && conflicts_with(*other);
           });
}

void Turns::Party::end_turn(State next) {
    make_way_();
    state_ = next;
    turns_.has_changed_.notify_all();
}

int Turns::Party::take() {
    std::unique_lock lock(turns_.mutex_);
    if (state_ == State::away) {  // Time away earns nothing, and what it used before is forgiven.
        std::optional<double> least;
        for (const Party* other : turns_.parties_) {
            if (other->state_ != State::away) {
                least = std::min(least.value_or(other->used_seconds_), other->used_seconds_);
            }
        }
        used_seconds_ = least.value_or(0);
        state_ = State::waiting;
    } else {
        const double lap_seconds = lap_.seconds();
        used_seconds_ += lap_seconds;
        const Party* rival = first_rival_that_waits();
        if (rival != nullptr && used_seconds_ > rival->used_seconds_ + lead_seconds) {
            // It owes nothing for the time in which it ran beside the others.
            used_seconds_ = std::min(used_seconds_, rival->used_seconds_ + lead_seconds + lap_seconds);
            end_turn(State::waiting);
        }
    }
    turns_.has_changed_.wait(lock, [&] { return state_ == State::holding || may_go(); });
    if (std::exchange(state_, State::holding) == State::waiting) {
        turns_.has_changed_.notify_all();  // One that it stood before may be able to run beside it.
    }
    lap_ = {};
    return static_cast<int>(std::ranges::count_if(turns_.parties_, [&](const Party* other) {
        return other != this && other->need_ == Need::one_core && other->state_ != State::away;
    }));
}

void Turns::Party::leave() {
    const std::lock_guard lock(turns_.mutex_);
    if (state_ != State::away) {
        end_turn(State::away);
    }
}

}  // namespace moe
