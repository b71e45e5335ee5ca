// Measures the rates that the cost model needs, by timing the real kernels.
#pragma once

#include "core/accelerator.h"
#include "placement/machine.h"

namespace moe {

/// Takes about half a second and 128 MiB, on all the cores that the machine allows.
CpuRates measure_cpu_rates(const Machine& machine);

/// What a GPU's backend must be opened for, to be measured.
constexpr Workload rate_workload = {.tokens = 512, .matrix_columns = 2048};

/// Takes about half a second, and at most `spare_bytes` of the GPU's memory. `node` is the one that it is on.
GpuRates measure_gpu_rates(Accelerator& gpu, size_t spare_bytes, const Machine& machine, std::optional<int> node);

}  // namespace moe
