#include "gpu/memory.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"

namespace moe::gpu {

Buffer Memory::owner_of(void* start, cudaError_t (*release)(void*)) const {
    return {static_cast<std::byte*>(start), [this, release](std::byte* memory) {
                work_.drain();
                uploads_.drain();
                release(memory);
            }};
}

Buffer Memory::allocate(size_t size_bytes) const {
    work_.select();
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(size_bytes, 1));
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (status == cudaErrorMemoryAllocation && cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess) {
        cudaGetLastError();
        throw failure("{}: cudaMalloc failed: out of memory for {}, with {} of {} free", work_.device_name(),
                      format_bytes(size_bytes), format_bytes(free_bytes), format_bytes(total_bytes));
    }
    work_.check(status, "cudaMalloc");
    Buffer buffer = owner_of(memory, cudaFree);
    work_.zero(memory, size_bytes);
    return buffer;
}

Buffer Memory::allocate_pinned(size_t size_bytes) const {
    work_.select();
    void* memory = nullptr;
    // With unified addressing every device then reaches the memory at the host's own address.
    work_.check(cudaHostAlloc(&memory, std::max<size_t>(size_bytes, 1), cudaHostAllocPortable | cudaHostAllocMapped),
                fmt::format("cudaHostAlloc of {}", format_bytes(size_bytes)).c_str());
    return owner_of(memory, cudaFreeHost);
}

Buffer Memory::pin(std::span<std::byte> memory) const {
    work_.select();
    work_.check(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault),
                fmt::format("cudaHostRegister of {}", format_bytes(memory.size())).c_str());
    return owner_of(memory.data(), cudaHostUnregister);
}

}  // namespace moe::gpu
