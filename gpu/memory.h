#pragma once

#include "gpu/stream.h"

namespace moe::gpu {

/// Hands out a GPU's memory, and pinned memory. A buffer waits for both streams before it is freed, so it must not
/// outlive them, or this.
class Memory {
public:
    Memory(const Stream& work, const Stream& uploads) : work_(work), uploads_(uploads) {}

    /// It is zeroed by the stream of the work.
    Buffer allocate(size_t size_bytes) const;
    Buffer allocate_pinned(size_t size_bytes) const;
    Buffer pin(std::span<std::byte> memory) const;

private:
    Buffer owner_of(void* start, cudaError_t (*release)(void*)) const;

    const Stream& work_;
    const Stream& uploads_;
};

}  // namespace moe::gpu
