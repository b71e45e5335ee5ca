#pragma once

#include <condition_variable>

#include "moe-run/server/protocols/completion.h"

namespace moe::program::server {

/// Carries completions from any thread to the one that runs the model.
class JobQueue {
public:
    /// After a signal to stop, running answers have this long to end by themselves. Docker waits ten seconds.
    static constexpr double grace_seconds = 5;

    /// `capacity` counts both those that run and those that wait.
    explicit JobQueue(size_t capacity) : capacity_(capacity) {}

    // These throw a `Refusal` while the model loads or the server stops; the last two also when the queue is full.
    void check_open() const;
    void check_room() const;
    void submit(std::shared_ptr<Completion> completion);

    size_t size() const;
    Metrics& metrics() { return metrics_; }

    /// Runs jobs until there is a signal to stop. No job is left when it returns or throws.
    void serve(Scheduler& scheduler, const Decoder& decoder, const std::function<void()>& on_open);

private:
    enum class State { loading, open, stopping };

    void check(bool needs_room) const;
    void set_state(State state);
    void hand_over(Scheduler& scheduler);
    void step(Scheduler& scheduler, const Decoder& decoder);

    size_t capacity_;
    Metrics metrics_;
    mutable std::mutex mutex_;
    std::condition_variable has_arrived_;
    State state_ = State::loading;
    std::vector<std::shared_ptr<Completion>> arrived_;
    size_t scheduled_ = 0;
};

}  // namespace moe::program::server
