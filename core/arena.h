#pragma once

#include <cassert>

#include "core/backend.h"

namespace moe {

/// Hands out pieces of one allocation. An arena made with no memory only counts, and gives null: code that lays
/// itself out in an arena can thus be asked for its size, and the plan cannot disagree with the loader.
class Arena {
public:
    static constexpr size_t alignment = 256;

    Arena() = default;
    Arena(Backend& backend, size_t size_bytes) : memory_(backend.allocate(size_bytes)), size_bytes_(size_bytes) {}

    bool only_counts() const { return memory_ == nullptr; }
    size_t used_bytes() const { return used_bytes_; }

    template <class T>
    T* take(size_t count) {
        const size_t start = used_bytes_;
        used_bytes_ += round_up(count * sizeof(T), alignment);
        assert(only_counts() || used_bytes_ <= size_bytes_);
        return only_counts() ? nullptr : reinterpret_cast<T*>(memory_.get() + start);
    }

private:
    Buffer memory_;
    [[maybe_unused]] size_t size_bytes_ = 0;
    size_t used_bytes_ = 0;
};

}  // namespace moe
