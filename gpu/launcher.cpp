#include "gpu/launcher.h"

#include "core/stopwatch.h"

namespace moe::gpu {
namespace {

/// The news only tells of failures, so it need not be fresh. Most decode steps end without waking the thread for it.
constexpr std::chrono::milliseconds news_interval{50};

}  // namespace

Launcher::Launcher(Stream& stream) : stream_(stream), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void Launcher::launch(cudaGraphExec_t graph) const {
    stream_.check(cudaGraphLaunch(graph, stream_.select()), "cudaGraphLaunch");
}

void Launcher::start(cudaGraphExec_t graph) {
    {
        const std::scoped_lock lock(mutex_);
        graph_ = graph;
        asked_at_ = Clock::now();
        is_done_ = false;
        error_ = nullptr;
    }
    changed_.notify_all();
}

bool Launcher::poll() {
    const std::scoped_lock lock(mutex_);
    if (error_) {
        std::rethrow_exception(error_);
    }
    if (graph_ == nullptr && Clock::now() - asked_at_ > news_interval) {
        is_asked_ = true;
        asked_at_ = Clock::now();
        changed_.notify_all();
    }
    return is_done_;
}

double Launcher::join() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return graph_ == nullptr && !is_asked_; });
    if (error_) {
        std::rethrow_exception(error_);
    }
    return launch_seconds_;
}

void Launcher::serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return graph_ != nullptr || is_asked_; })) {
        cudaGraphExec_t graph = graph_;
        bool is_done = false;
        std::exception_ptr error;
        lock.unlock();
        const Stopwatch stopwatch;
        try {
            if (graph != nullptr) {
                launch(graph);
            } else {
                is_done = stream_.is_idle();
            }
        } catch (...) {
            error = std::current_exception();
        }
        lock.lock();
        launch_seconds_ = graph != nullptr ? stopwatch.seconds() : launch_seconds_;
        graph_ = nullptr;
        is_asked_ = false;
        is_done_ = is_done;
        error_ = error;
        changed_.notify_all();
    }
}

}  // namespace moe::gpu
