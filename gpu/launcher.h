#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "gpu/stream.h"

namespace moe::gpu {

/// Launches a stream's graphs, and has a thread that can do so for a caller that must stay out of the driver.
///
/// A launch blocks while the driver's queue is full, and any call blocks while another thread loads a kernel, until the
/// GPU has drained. A graph that waits for the blocked thread never would.
class Launcher {
public:
    /// The thread may use the cores that its maker may, so this is made before the caller is pinned to one.
    explicit Launcher(Stream& stream);

    const Stream& stream() const { return stream_; }

    // As those of `Recording`.
    void launch(cudaGraphExec_t graph) const;
    void start(cudaGraphExec_t graph);
    bool poll();
    double join();

private:
    using Clock = std::chrono::steady_clock;

    void serve(const std::stop_token& stop);

    Stream& stream_;
    std::mutex mutex_;
    std::condition_variable_any changed_;
    cudaGraphExec_t graph_ = nullptr;  ///< until its launch has returned
    bool is_asked_ = false;            ///< until the stream's query has returned
    Clock::time_point asked_at_;
    double launch_seconds_ = 0;
    bool is_done_ = false;
    std::exception_ptr error_;
    std::jthread thread_;
};

}  // namespace moe::gpu
