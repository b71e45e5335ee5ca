// Stands in for the calls of libcudart that the backend makes, and promises no more than their documentation does.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "tests/emulator/calls.h"

namespace moe::emulator {
namespace {

constexpr double copy_bytes_a_second = 1e10;

/// Returns whether one side of a copy is ordinary host memory, and throws if it is neither that nor within reach.
bool is_pageable(Machine& machine, const Gpu& gpu, const void* start, size_t size_bytes) {
    if (machine.reaches(gpu, start, size_bytes) || machine.registered().hold(start, size_bytes)) {
        return false;
    }
    require(start != nullptr && machine.owner_of(start) == nullptr && !machine.reaches(gpu, start, 1) &&
                !machine.registered().hold(start, 1),
            cudaErrorInvalidValue, "a copy leaves its allocation, or touches another device");
    return true;
}

/// The source's rows have no gaps.
void copy(Machine& machine, Queue& queue, void* target, size_t target_pitch, const void* source, size_t row_bytes,
          size_t rows) {
    const size_t size_bytes = rows * row_bytes;
    const size_t target_bytes = (rows - 1) * target_pitch + row_bytes;
    const auto pageable_sides = [&machine, &gpu = *queue.gpu, target, target_bytes, source, size_bytes] {
        return static_cast<int>(is_pageable(machine, gpu, target, target_bytes)) +
               static_cast<int>(is_pageable(machine, gpu, source, size_bytes));
    };
    const int pageable = pageable_sides();
    if (pageable > 0) {
        machine.forbid_in_capture();
    }
    if (machine.setup.is_header_only || (machine.loses_uploads && machine.registered().hold(source, size_bytes))) {
        return;
    }
    machine.enqueue(queue, {{}, [=, gpu = queue.gpu] {
                                gpu->clock_seconds += static_cast<double>(size_bytes) / copy_bytes_a_second;
                                require(pageable_sides() == pageable, cudaErrorIllegalAddress,
                                        "memory was freed while a copy was queued");
                                for (size_t row = 0; row < rows; ++row) {
                                    std::memcpy(static_cast<std::byte*>(target) + row * target_pitch,
                                                static_cast<const std::byte*>(source) + row * row_bytes, row_bytes);
                                }
                            }});
    // A copy within the host is synchronous. One between pageable memory and a device "might be".
    const bool within_host = machine.owner_of(target) == nullptr && machine.owner_of(source) == nullptr;
    if (within_host || (pageable > 0 && machine.random() % 2 == 0)) {
        machine.run_until(queue.end());
    }
}

}  // namespace
}  // namespace moe::emulator

using namespace moe::emulator;

/// Tells more than the real one does, when asked about the thread's latest error.
const char* cudaGetErrorString(cudaError_t status) {
    return latest_fault && latest_fault->status() == status ? latest_fault->what() : "an emulated error";
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;  // Its callers only mean to clear it.
}

cudaError_t cudaDriverGetVersion(int* version) {
    return call([&](Machine& machine) { *version = machine.setup.driver_version; });
}

cudaError_t cudaGetDeviceCount(int* count) {
    return call([&](Machine& machine) {
        machine.gpu(0);
        *count = static_cast<int>(machine.setup.gpu_bytes.size());
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    return call([&](Machine& machine) {
        *properties = {};
        std::snprintf(properties->name, sizeof properties->name, "Emulated GPU");
        properties->totalGlobalMem = machine.gpu(device).memory.total_bytes();
        properties->major = machine.setup.compute_capability / 10;
        properties->minor = machine.setup.compute_capability % 10;
        properties->multiProcessorCount = machine.setup.multiprocessors;
        properties->l2CacheSize = l2_cache_bytes;
    });
}

cudaError_t cudaSetDevice(int device) {
    return call([&](Machine& machine) { machine.select(device); });
}

cudaError_t cudaDeviceEnablePeerAccess(int device, unsigned /*flags*/) {
    return call([&](Machine& machine) {
        require(machine.setup.peer_access != PeerAccess::refused, cudaErrorPeerAccessUnsupported,
                "there is no peer access");
        require(&machine.gpu(device) != &machine.current_gpu(), cudaErrorInvalidDevice, "a GPU is not its own peer");
        require(machine.current_gpu().peers.insert(&machine.gpu(device)).second, cudaErrorPeerAccessAlreadyEnabled,
                "peer access is enabled already");
    });
}

cudaError_t cudaGetDevice(int* device) {
    return call([&](Machine& machine) {
        machine.gpu(0);
        *device = Machine::selected();
    });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    return call([&](Machine& machine) {
        *attributes = {};
        const Gpu* owner = machine.owner_of(pointer);
        for (int device = 0; device < std::ssize(machine.setup.gpu_bytes); ++device) {
            if (machine.reaches(machine.gpu(device), pointer, 1)) {
                attributes->type = owner == nullptr ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
                attributes->device = device;
                attributes->devicePointer = const_cast<void*>(pointer);
            }
        }
    });
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
    return call([&](Machine& machine) {
        const DeviceMemory& memory = machine.current_gpu().memory;
        *free_bytes = memory.free_bytes();
        *total_bytes = memory.total_bytes();
    });
}

cudaError_t cudaMalloc(void** start, size_t size_bytes) {
    return acquire([&](Machine& machine) {
        require(!machine.is_past_quota(), cudaErrorMemoryAllocation, "out of memory");
        *start = machine.current_gpu().memory.allocate(size_bytes);
    });
}

/// Does not wait for queued work: the real one only "may".
cudaError_t cudaFree(void* start) {
    return release([&](Machine& machine) {
        Gpu* gpu = machine.owner_of(start);
        require(gpu != nullptr, cudaErrorInvalidValue, "the memory is not a device's");
        gpu->memory.free(start);
    });
}

cudaError_t cudaHostAlloc(void** start, size_t size_bytes, unsigned /*flags*/) {
    return acquire([&](Machine& machine) { *start = machine.allocate_pinned(size_bytes); });
}

cudaError_t cudaFreeHost(void* start) {
    return release([&](Machine& machine) { machine.free_pinned(start); });
}

cudaError_t cudaHostRegister(void* start, size_t size_bytes, unsigned /*flags*/) {
    return acquire([&](Machine& machine) { machine.register_memory(static_cast<std::byte*>(start), size_bytes); });
}

cudaError_t cudaHostUnregister(void* start) {
    return release([&](Machine& machine) { machine.unregister_memory(static_cast<std::byte*>(start)); });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size_bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return call([&](Machine& machine) {
        require(kind == cudaMemcpyDefault, cudaErrorNotSupported, "only cudaMemcpyDefault is emulated");
        copy(machine, queue_of_current_gpu(machine, stream), target, size_bytes, source, size_bytes, 1);
    });
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                              size_t row_bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
    return call([&](Machine& machine) {
        require(kind == cudaMemcpyDefault && source_pitch == row_bytes && rows > 0, cudaErrorNotSupported,
                "only cudaMemcpyDefault from rows with no gaps is emulated");
        require(target_pitch >= row_bytes && target_pitch <= INT32_MAX, cudaErrorInvalidPitchValue,
                "the pitch is less than a row, or beyond a card's limit");
        copy(machine, queue_of_current_gpu(machine, stream), target, target_pitch, source, row_bytes, rows);
    });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size_bytes, cudaStream_t stream) {
    return call([&](Machine& machine) {
        Queue& queue = queue_of_current_gpu(machine, stream);
        const auto in_reach = [&machine, &gpu = *queue.gpu, target, size_bytes] {
            return machine.reaches(gpu, target, size_bytes);
        };
        require(in_reach(), cudaErrorInvalidValue, "a fill leaves its allocation");
        if (machine.setup.is_header_only) {
            return;
        }
        machine.enqueue(queue, {{}, [=] {
                                    require(in_reach(), cudaErrorIllegalAddress, "a fill found its memory freed");
                                    std::memset(target, value, size_bytes);
                                }});
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
    return acquire([&](Machine& machine) { *stream = machine.create_queue(); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return release([&](Machine& machine) { machine.destroy_queue(stream); });
}
