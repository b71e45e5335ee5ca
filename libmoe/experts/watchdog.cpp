#include "libmoe/experts/watchdog.h"

#include <chrono>
#include <condition_variable>

namespace moe {

Watchdog::Watchdog(double timeout_seconds, std::function<void()> rescue)
    : rescue_(std::move(rescue)),
      thread_([this, timeout_seconds](const std::stop_token& stop) { keep_watch(stop, timeout_seconds); }) {}

/// It counts its own rounds rather than the time, so a process that was suspended does not seem stuck.
void Watchdog::keep_watch(const std::stop_token& stop, double timeout_seconds) {
    constexpr int patient_rounds = 8;
    std::mutex mutex;
    std::condition_variable_any alarm;
    std::unique_lock lock(mutex);
    int64_t seen = idle;
    for (int rounds = 0; !stop.stop_requested();) {
        alarm.wait_for(lock, stop, std::chrono::duration<double>(timeout_seconds / patient_rounds),
                       [] { return false; });
        const int64_t state = state_;
        rounds = state == seen ? std::min(rounds + 1, patient_rounds) : 0;
        seen = state;
        if (seen > idle && rounds == patient_rounds && state_.compare_exchange_strong(seen, barked)) {
            rescue_();
        }
    }
}

}  // namespace moe
