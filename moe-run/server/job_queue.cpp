#include "moe-run/server/job_queue.h"

#include <fmt/format.h>

#include "moe-run/server/protocols/refusal.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {

/// The caller holds the lock.
void JobQueue::check(bool needs_room) const {
    if (state_ != State::open) {
        throw Refusal(503, state_ == State::loading ? "the model is loading" : "the server is shutting down");
    }
    if (needs_room && scheduled_ + arrived_.size() >= capacity_) {
        throw Refusal(429, fmt::format("the queue is full, with {} requests; try again later", capacity_),
                      "queue_full");
    }
}

void JobQueue::check_open() const {
    const std::lock_guard lock(mutex_);
    check(false);
}

void JobQueue::check_room() const {
    const std::lock_guard lock(mutex_);
    check(true);
}

void JobQueue::submit(std::shared_ptr<Completion> completion) {
    const std::lock_guard lock(mutex_);
    check(true);
    completion->accept();
    arrived_.push_back(std::move(completion));
    has_arrived_.notify_one();
}

size_t JobQueue::size() const {
    const std::lock_guard lock(mutex_);
    return scheduled_ + arrived_.size();
}

void JobQueue::set_state(State state) {
    const std::lock_guard lock(mutex_);
    state_ = state;
}

/// It waits a moment if there is nothing to do, but no longer, since a signal cannot wake it.
void JobQueue::hand_over(Scheduler& scheduler) {
    std::unique_lock lock(mutex_);
    scheduled_ = scheduler.waiting() + scheduler.running();
    if (scheduled_ == 0 && arrived_.empty() && state_ == State::open) {
        has_arrived_.wait_for(lock, std::chrono::milliseconds(100));
    }
    scheduled_ += arrived_.size();
    for (std::shared_ptr<Completion>& completion : std::exchange(arrived_, {})) {
        scheduler.add(std::move(completion));
    }
}

void JobQueue::step(Scheduler& scheduler, const Decoder& decoder) {
    scheduler.step();
    metrics_.observe(scheduler, decoder);
}

void JobQueue::serve(Scheduler& scheduler, const Decoder& decoder, const std::function<void()>& on_open) {
    metrics_.observe(scheduler, decoder);
    set_state(State::open);
    std::exception_ptr failure;
    try {
        on_open();
        while (!interrupted()) {
            hand_over(scheduler);
            step(scheduler, decoder);
        }
    } catch (...) {
        failure = std::current_exception();
    }
    set_state(State::stopping);
    note("Shutting down");
    hand_over(scheduler);
    scheduler.cancel_waiting();
    for (const Stopwatch grace; !failure && !scheduler.is_idle() && grace.seconds() < grace_seconds;) {
        step(scheduler, decoder);
    }
    scheduler.cancel_all();
    if (failure) {
        std::rethrow_exception(failure);
    }
}

}  // namespace moe::program::server
