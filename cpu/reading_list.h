// Memory that one node's idle threads read into their caches, because a job is likely to want it.
//
// It is only ever prefetched, which cannot fault. So the list may change, and the memory may be freed, while a slow
// thread still works on an old entry.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "core/units.h"

namespace moe::cpu {

class ReadingList {
public:
    /// It takes half of the caches. The rest is for whatever else the job reads.
    explicit ReadingList(size_t cache_bytes) : budget_bytes_(cache_bytes / 2) {}

    // One thread calls these three.

    void clear() {
        if (added_ > 0) {
            published_.store(0, std::memory_order_relaxed);
            added_ = 0;
            added_bytes_ = 0;
        }
    }

    /// Whatever passes the budget is left out.
    void add(std::span<const std::byte> memory) {
        const size_t size_bytes = std::min(memory.size(), budget_bytes_ - added_bytes_);
        if (size_bytes > 0 && added_ < max_stretches) {
            added_bytes_ += size_bytes;
            stretches_[added_].start.store(memory.data(), std::memory_order_relaxed);
            stretches_[added_++].end_offset.store(added_bytes_, std::memory_order_relaxed);
        }
    }

    /// Returns whether there is anything to read.
    bool publish() {
        next_offset_.store(0, std::memory_order_relaxed);
        published_.store(added_, std::memory_order_release);
        return added_ > 0;
    }

    /// Reads the next piece that no thread has taken, and returns whether there was one. It leaves off within a
    /// microsecond when the list is cleared or `is_called()`.
    template <class IsCalled>
    bool read_a_piece(const IsCalled& is_called) {
        const int count = published_.load(std::memory_order_acquire);
        if (count == 0 || next_offset_.load(std::memory_order_relaxed) >= end_of(count - 1)) {
            return false;
        }
        size_t offset = next_offset_.fetch_add(piece_bytes, std::memory_order_relaxed);
        const size_t end = offset + piece_bytes;
        for (int index = 0; index < count && offset < end; ++index) {
            const auto start = reinterpret_cast<uintptr_t>(stretches_[index].start.load(std::memory_order_relaxed));
            const uintptr_t origin = start - (index > 0 ? end_of(index - 1) : 0);
            for (const size_t own_end = std::min(end, end_of(index)); offset < own_end; offset += line_bytes) {
                if (offset % heed_bytes < line_bytes &&
                    (is_called() || published_.load(std::memory_order_relaxed) == 0)) {
                    return true;
                }
                __builtin_prefetch(reinterpret_cast<const void*>(origin + offset), 0, 2);  // NOLINT(*-no-int-to-ptr)
            }
        }
        return true;
    }

private:
    static constexpr int max_stretches = 256;
    static constexpr size_t line_bytes = 64;
    static constexpr size_t piece_bytes = 64 * kibibyte;
    static constexpr size_t heed_bytes = kibibyte;

    struct Stretch {
        std::atomic<const std::byte*> start;
        std::atomic<size_t> end_offset;  ///< within all of them together
    };

    size_t end_of(int index) const { return stretches_[index].end_offset.load(std::memory_order_relaxed); }

    size_t budget_bytes_;
    size_t added_bytes_ = 0;
    int added_ = 0;
    alignas(line_bytes) std::atomic<int> published_ = 0;
    alignas(line_bytes) std::atomic<size_t> next_offset_ = 0;
    alignas(line_bytes) std::array<Stretch, max_stretches> stretches_{};
};

}  // namespace moe::cpu
