#include <cuda_runtime_api.h>

#include <fstream>

#include "core/error.h"
#include "gpu/gpu.h"

namespace moe::gpu {
namespace {

/// CUDA numbers its version 12.4 as 12040.
std::string version_text(int version) {
    return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string explain_absence(cudaError_t status) {
    int driver_version = 0;
    if (cudaDriverGetVersion(&driver_version) == cudaSuccess && driver_version == 0) {
        return "no NVIDIA driver is installed";
    }
    if (status == cudaErrorInsufficientDriver) {
        return fmt::format(
            "the NVIDIA driver runs CUDA {} and this build needs {}; update the driver, or build with "
            "an older CUDA Toolkit",
            version_text(driver_version), version_text(CUDART_VERSION));
    }
    if (status == cudaSuccess || status == cudaErrorNoDevice) {
        return "the NVIDIA driver shows no GPU";
    }
    return fmt::format("cudaGetDeviceCount failed: {}", cudaGetErrorString(status));
}

/// CUDA tells only its own version, which many releases of the driver share.
std::string describe_driver() {
    int version = 0;
    cudaDriverGetVersion(&version);
    std::string release;
    std::ifstream("/sys/module/nvidia/version") >> release;
    return fmt::format("driver {}for CUDA {}, runtime {}", release.empty() ? "" : release + " ", version_text(version),
                       version_text(CUDART_VERSION));
}

void require_success(cudaError_t status, int device, const char* call) {
    if (status != cudaSuccess) {
        cudaGetLastError();
        throw failure("CUDA{}: {} failed: {}", device, call, cudaGetErrorString(status));
    }
}

Device describe_device(int index) {
    cudaDeviceProp gpu{};
    require_success(cudaGetDeviceProperties(&gpu, index), index, "cudaGetDeviceProperties");
    return {index,
            gpu.name,
            gpu.major * 10 + gpu.minor,
            gpu.totalGlobalMem,
            static_cast<size_t>(gpu.l2CacheSize),
            fmt::format("{:04x}:{:02x}:{:02x}.0", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID)};
}

}  // namespace

Survey find_devices(std::optional<int> only) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0) {
        return {.devices = {}, .why_none = explain_absence(status)};
    }
    Survey survey = {.devices = {}, .why_none = {}, .driver = describe_driver()};
    survey.why_none = fmt::format("the machine has {}, counted from 0", count);
    for (int index = 0; index < count; ++index) {
        try {
            if (only.value_or(index) == index) {
                survey.devices.push_back(describe_device(index));
            }
        } catch (const Error& error) {
            survey.why_none = error.what();
        }
    }
    if (!survey.devices.empty()) {
        survey.why_none.clear();
    }
    return survey;
}

size_t free_bytes(int device_index) {
    size_t free = 0;
    size_t total = 0;
    require_success(cudaSetDevice(device_index), device_index, "cudaSetDevice");
    require_success(cudaMemGetInfo(&free, &total), device_index, "cudaMemGetInfo");
    return free;
}

}  // namespace moe::gpu
