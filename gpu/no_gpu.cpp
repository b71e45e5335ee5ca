// gpu.h for a build without CUDA.
#include "gpu/gpu.h"
#include "libmoe/core/error.h"

namespace moe::gpu {

Survey find_devices() {
    return {.devices = {}, .why_none = "this build has no CUDA support"};
}

std::unique_ptr<Accelerator> open_backend(int device_index, const Workload& /*workload*/) {
    throw failure("cannot open GPU {}: this build has no CUDA support; install the CUDA Toolkit and run scripts/build",
                  device_index);
}

}  // namespace moe::gpu
