// gpu.h and guest.h for a build without CUDA.
#include "core/error.h"
#include "gpu/gpu.h"
#include "gpu/interop.h"

namespace moe::gpu {
namespace {

[[noreturn]] void refuse() {
    throw failure("cannot use a GPU: this build has no CUDA support; install the CUDA Toolkit and run scripts/build");
}

}  // namespace

Survey find_devices(std::optional<int> /*only*/) {
    return {.devices = {}, .why_none = "this build has no CUDA support"};
}

size_t free_bytes(int /*device_index*/) {
    refuse();
}

std::unique_ptr<Accelerator> open_backend(int /*device_index*/, const Workload& /*workload*/) {
    refuse();
}

KeptDevice::KeptDevice(bool /*is_needed*/) {}

KeptDevice::~KeptDevice() {
    static_cast<void>(device_);
}

void refuse_capture(int /*device*/, void* /*stream*/) {
    refuse();
}

void require_device_memory(int /*device*/, const void* /*pointer*/, const char* /*name*/) {
    refuse();
}

std::unique_ptr<Bridge> open_bridge(Accelerator& /*backend*/) {
    refuse();
}

}  // namespace moe::gpu
