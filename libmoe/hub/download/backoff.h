#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

#include "libmoe/hub/download/http.h"
#include "libmoe/hub/hub.h"

namespace moe::hub {

/// Sleeps in short steps and calls `tick` after each, so that `tick` can end the wait by throwing.
inline void pause_for(std::chrono::milliseconds duration, const std::function<void()>& tick) {
    constexpr std::chrono::milliseconds step{100};
    for (; duration.count() > 0; duration -= step) {
        std::this_thread::sleep_for(std::min(duration, step));
        tick();
    }
}

/// Paces the attempts at one job.
class Backoff {
public:
    explicit Backoff(const Options& options) : options_(options) {}

    /// Waits until the next attempt is due. Throws `error` when too many have failed in a row.
    void after(const NetworkError& error, const std::function<void()>& tick) {
        const bool is_limited = dynamic_cast<const RateLimited*>(&error) != nullptr;
        if (failures_ >= (is_limited ? max_limited_retries : max_retries)) {
            throw failure("{}; gave up after {} attempts", error.what(), failures_ + 1);
        }
        const std::chrono::seconds asked = error.asked_pause();
        if (asked > longest_pause) {
            throw failure("{}; it asks for a pause of {} minutes. Run this again then, and the download will resume",
                          error.what(), std::chrono::ceil<std::chrono::minutes>(asked).count());
        }
        const std::string when = asked.count() > 0 ? fmt::format(" in {} s, as it asks", asked.count()) : "";
        options_.note(fmt::format("{}; trying again{}", error.what(), when));
        pause_for(std::max<std::chrono::milliseconds>(asked, options_.retry_pause * (1 << failures_++)), tick);
    }

    /// Forgets the failures so far, because the job has advanced.
    void reset() { failures_ = 0; }

private:
    static constexpr int max_retries = 5;
    static constexpr int max_limited_retries = 9;  ///< Their pauses outlast the five minutes of the hub's quotas.
    static constexpr std::chrono::hours longest_pause{1};

    const Options& options_;
    int failures_ = 0;
};

}  // namespace moe::hub
