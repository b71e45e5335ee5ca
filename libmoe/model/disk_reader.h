// Keeps the disk busy while the loader packs, uploads and pins what it has already read.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/file.h"
#include "core/units.h"

namespace moe {

/// Its thread has the system cache the stretches in order, a bounded way ahead of their use. It mostly sleeps.
class DiskReader {
public:
    struct Stretch {
        const File* file;
        uint64_t offset;
        uint64_t size_bytes;
    };

    explicit DiskReader(std::vector<Stretch> stretches)
        : stretches_(std::move(stretches)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

    /// Of the next stretch in order.
    void mark_used() {
        const std::scoped_lock lock(mutex_);
        ahead_bytes_ -= static_cast<int64_t>(stretches_[used_++].size_bytes);
        has_room_.notify_one();
    }

private:
    /// What a fast disk reads while a layer of experts is pinned, and a round of the loader besides.
    static constexpr int64_t most_ahead_bytes = 768 * mebibyte;

    void run(const std::stop_token& stop) {
        for (const Stretch& stretch : stretches_) {
            std::unique_lock lock(mutex_);
            if (!has_room_.wait(lock, stop, [&] { return ahead_bytes_ < most_ahead_bytes; }) || stop.stop_requested()) {
                return;
            }
            const bool is_overtaken = (ahead_bytes_ += static_cast<int64_t>(stretch.size_bytes)) <= 0;
            lock.unlock();
            if (!is_overtaken) {
                stretch.file->read_ahead(stretch.offset, stretch.size_bytes);
            }
        }
    }

    std::vector<Stretch> stretches_;
    std::mutex mutex_;
    std::condition_variable_any has_room_;
    size_t used_ = 0;
    int64_t ahead_bytes_ = 0;
    std::jthread thread_;  ///< last, so that it is joined first
};

}  // namespace moe
