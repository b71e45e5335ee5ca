#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace moe {

/// Calls `rescue`, on a thread of its own, when a watch has lasted too long. Starting and ending one takes no lock.
class Watchdog {
public:
    Watchdog(double timeout_seconds, std::function<void()> rescue);

    void start_watch() { state_ = ++watches_; }
    bool has_barked() const { return state_ == barked; }
    /// Returns whether the watch ended in time.
    bool end_watch() { return state_.exchange(idle) != barked; }

private:
    static constexpr int64_t idle = 0;
    static constexpr int64_t barked = -1;

    void keep_watch(const std::stop_token& stop, double timeout_seconds);

    std::function<void()> rescue_;
    int64_t watches_ = 0;
    std::atomic<int64_t> state_ = idle;  ///< or the number of the watch
    std::jthread thread_;
};

}  // namespace moe
