#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "core/accelerator.h"

namespace moe::gpu {

/// An ordered queue on one device. Each call makes that device the thread's current one, and throws on any error.
class Stream final : public Queue {
public:
    explicit Stream(int device);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() override;

    int device() const { return device_; }
    std::string device_name() const;

    /// Makes the device current, and gives the handle for a call that queues work.
    cudaStream_t select() const;
    /// Throws an error that names the device and the call, unless the call succeeded.
    void check(cudaError_t status, const char* call) const;
    /// The same for a call that asks whether work is done. It gives the answer.
    bool is_done(cudaError_t status, const char* call) const;

    void copy(void* target, const void* source, size_t size_bytes) override;
    void scatter(void* target, size_t pitch_bytes, const void* source, size_t piece_bytes, size_t count) override;
    void zero(void* target, size_t size_bytes) const;
    std::unique_ptr<Event> create_event(Event::Kind kind) override;
    void wait_for(const Event& event) override;
    bool is_idle() override;
    void synchronize() override;
    /// Waits for the queue and ignores errors, for the sake of destructors.
    void drain() const noexcept;

private:
    int device_;
    cudaStream_t handle_ = nullptr;
};

}  // namespace moe::gpu
