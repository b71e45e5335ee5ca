// The way in to the CUDA backend. A build without CUDA has the same functions and finds no devices.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/accelerator.h"

namespace moe::gpu {

/// The first compute capability whose tensor cores the kernels use.
constexpr int tensor_core_architecture = 80;

struct Device {
    int index = 0;
    std::string name;
    int compute_capability = 0;  ///< 86 for sm_86
    size_t total_bytes = 0;
    size_t l2_cache_bytes = 0;
    std::string pci_address = {};  ///< as Linux writes it
};

struct Survey {
    std::vector<Device> devices;
    std::string why_none;     ///< such as "no NVIDIA driver is installed"
    std::string driver = {};  ///< the versions of the driver and of this build's runtime
};

/// Lists the GPUs, and takes no memory on any. Having none, or no driver, is no error.
Survey find_devices(std::optional<int> only = {});

/// Makes a context on a GPU, which takes some hundred MiB for good, and returns what is then free.
/// Throws if the GPU cannot be used, as when another process owns it.
size_t free_bytes(int device_index);

/// The device memory that a backend takes for itself when opened for this workload.
size_t scratch_bytes(const Workload& workload);

/// What it takes more on GPUs for which NVIDIA advises a larger workspace for cuBLAS.
size_t extra_workspace_bytes(int compute_capability);

/// Throws, naming the cure, if this build has no code for the GPU or cuBLAS cannot be loaded.
std::unique_ptr<Accelerator> open_backend(int device_index, const Workload& workload);

}  // namespace moe::gpu
