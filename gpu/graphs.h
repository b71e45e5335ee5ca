// CUDA graphs, and the flags through which one meets the host part way.
#pragma once

#include "gpu/launcher.h"

namespace moe::gpu {

/// As `Accelerator::record`. Whatever throws, the stream is left out of capture.
std::unique_ptr<Recording> capture(Launcher& launcher, const std::function<void()>& queue_work);

/// Only the driver has these calls. They are fetched through the runtime, so that nothing links to the driver.
class StreamFlags {
public:
    explicit StreamFlags(const Stream& stream);

    void raise(uint32_t* flag, uint32_t value) const { queue(write_, flag, value); }
    void await(const uint32_t* flag, uint32_t value) const { queue(wait_, flag, value); }

private:
    struct Call {
        const char* name;
        void* address;  ///< null if the driver lacks it
    };

    static Call find(const char* name);
    void queue(const Call& call, const uint32_t* flag, uint32_t value) const;

    const Stream& stream_;
    Call write_;
    Call wait_;
};

}  // namespace moe::gpu
