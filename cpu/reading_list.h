// Memory that one node's idle threads read into their caches, because a job is likely to want it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "core/units.h"
#include "cpu/spinner.h"

namespace moe::cpu {

class ReadingList {
public:
    /// It takes half of the caches. The rest is for whatever else the job reads.
    explicit ReadingList(size_t cache_bytes) : budget_bytes_(cache_bytes / 2) {}

    // One thread calls these four.

    /// The readers leave off within a microsecond.
    void withdraw() {
        if (is_published_.load(std::memory_order_relaxed)) {
            is_published_ = false;
        }
    }

    /// Also waits for that. The memory may then be freed.
    void clear() {
        withdraw();
        for (Spinner spinner; readers_ > 0;) {
            spinner.pause();
        }
        count_ = 0;
        size_bytes_ = 0;
    }

    /// After `clear`. Whatever passes the budget is left out.
    void add(std::span<const std::byte> memory) {
        const size_t size_bytes = std::min(memory.size(), budget_bytes_ - size_bytes_);
        if (size_bytes > 0 && count_ < stretches_.size()) {
            stretches_[count_++] = memory.first(size_bytes);
            size_bytes_ += size_bytes;
        }
    }

    /// Returns whether there is anything to read.
    bool publish() {
        next_offset_.store(0, std::memory_order_relaxed);
        return is_published_ = count_ > 0;
    }

    /// Takes piece after piece, until none is left, the list is withdrawn, or `is_called()`.
    template <class IsCalled>
    void read(const IsCalled& is_called) {
        if (!is_published_.load(std::memory_order_relaxed)) {
            return;
        }
        ++readers_;
        const auto goes_on = [&] { return is_published_ && !is_called(); };
        while (is_published_ && read_piece(next_offset_.fetch_add(piece_bytes, std::memory_order_relaxed), goes_on)) {
        }
        --readers_;
    }

private:
    static constexpr size_t line_bytes = 64;
    static constexpr size_t piece_bytes = 128 * kibibyte;
    static constexpr size_t unbroken_bytes = kibibyte;
    static constexpr size_t lead_bytes = 4 * kibibyte;

    /// `offset` is within all the stretches together. Returns whether it came to the end of the piece.
    template <class GoesOn>
    bool read_piece(size_t offset, const GoesOn& goes_on) const {
        size_t left_bytes = piece_bytes;
        for (std::span<const std::byte> stretch : std::span(stretches_).first(count_)) {
            const size_t skipped_bytes = std::min(offset, stretch.size());
            offset -= skipped_bytes;
            stretch = stretch.subspan(skipped_bytes, std::min(left_bytes, stretch.size() - skipped_bytes));
            left_bytes -= stretch.size();
            for (size_t place = 0; place < stretch.size(); place += line_bytes) {
                if (place % unbroken_bytes == 0 && !goes_on()) {
                    return false;
                }
                // A prefetch alone would do on some CPUs, but Zen 5 drops most of those that come this fast (measured).
                __builtin_prefetch(&stretch[std::min(place + lead_bytes, stretch.size() - 1)], 0, 2);
                static_cast<void>(*reinterpret_cast<const volatile char*>(&stretch[place]));
            }
        }
        return left_bytes == 0;
    }

    alignas(line_bytes) std::atomic<bool> is_published_ = false;
    size_t budget_bytes_;
    size_t size_bytes_ = 0;
    size_t count_ = 0;
    std::array<std::span<const std::byte>, 256> stretches_;
    alignas(line_bytes) std::atomic<size_t> next_offset_ = 0;
    std::atomic<int> readers_ = 0;
};

}  // namespace moe::cpu
