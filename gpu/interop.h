// For running within a program that uses CUDA itself. Its streams pass as `void*`, so that this needs no CUDA.
#pragma once

#include "core/accelerator.h"

namespace moe::gpu {

/// Gives the thread its current device back.
class KeptDevice {
public:
    /// Unless it is needed, it leaves CUDA alone.
    explicit KeptDevice(bool is_needed);
    KeptDevice(const KeptDevice&) = delete;
    KeptDevice& operator=(const KeptDevice&) = delete;
    ~KeptDevice();

private:
    int device_ = -1;
};

/// Throws bad input if the stream is being captured, and leaves the capture valid.
void refuse_capture(int device, void* stream);

/// Throws bad input, which calls the pointer `name`, unless the device's kernels can use it.
void require_device_memory(int device, const void* pointer, const char* name);

/// Orders a backend's work against the program's streams. The host never waits.
class Bridge {
public:
    virtual ~Bridge() = default;

    /// What the backend queues next waits for what the stream holds now.
    virtual void follow(void* stream) = 0;
    /// The other way round.
    virtual void lead(void* stream) = 0;
};

/// The backend is one from `open_backend`, and must outlive the bridge.
std::unique_ptr<Bridge> open_bridge(Accelerator& backend);

}  // namespace moe::gpu
