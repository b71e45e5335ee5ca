// This machine's GPUs, for the planner. It is all inline, since each program chooses the GPU backend that it links.
#pragma once

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "gpu/gpu.h"
#include "libmoe/hardware/rates.h"
#include "libmoe/hardware/variants.h"
#include "placement/planner.h"
#include "placement/system_files.h"

namespace moe {

/// It makes no context, which would take VRAM from GPUs that are never used. So their free memory is only estimated
/// until they are examined.
inline void add_real_gpus(Machine& machine, std::optional<int> only = {}) {
    const gpu::Survey survey = gpu::find_devices(only);
    machine.why_no_gpu = survey.why_none;
    for (const gpu::Device& device : survey.devices) {
        machine.gpus.push_back({.device = device.index,
                                .free_bytes = free_of_gpu(device.total_bytes),
                                .name = device.name,
                                .node = SystemFiles("/").node_of_device(device.pci_address),
                                .is_examined = false,
                                .has_tensor_cores = device.compute_capability >= gpu::tensor_core_architecture});
    }
    set_nominal_rates(machine.gpus);
}

inline gpu::Device device_of(const Machine::Gpu& gpu) {
    const gpu::Survey survey = gpu::find_devices(gpu.device);
    if (survey.devices.empty()) {
        throw failure("CUDA{} can no longer be used: {}", gpu.device, survey.why_none);
    }
    return survey.devices.front();
}

/// Makes a context on a GPU and reads its free memory; or removes the GPU, if it cannot be used.
inline void examine_gpu(Machine& machine, size_t place) {
    Machine::Gpu& gpu = machine.gpus[place];
    try {
        const size_t free_bytes = gpu::free_bytes(gpu.device);
        gpu.free_bytes =
            free_bytes - std::min(free_bytes, gpu::extra_workspace_bytes(device_of(gpu).compute_capability));
        gpu.is_examined = true;
    } catch (const Error& error) {
        machine.why_no_gpu = error.what();
        machine.gpus.erase(machine.gpus.begin() + static_cast<ptrdiff_t>(place));
    }
}

inline void examine_all_gpus(Machine& machine) {
    for (size_t place = machine.gpus.size(); place-- > 0;) {
        if (!machine.gpus[place].is_examined) {
            examine_gpu(machine, place);
        }
    }
}

/// Examines the GPUs that the plan uses, and plans again, until it uses no others. Where nothing fits, all the GPUs
/// are examined, so that the error has their true sizes.
inline void examine_planned_gpus(const ModelSizer& model, Machine& machine, const PlanOptions& wishes) {
    while (!std::ranges::all_of(machine.gpus, &Machine::Gpu::is_examined)) {
        const std::optional<Plan> plan = plan_if_it_fits(model, machine, wishes);
        size_t place = 0;
        while (place < machine.gpus.size() &&
               (machine.gpus[place].is_examined || (plan && !plan->gpus[place].in_use()))) {
            ++place;
        }
        if (place == machine.gpus.size()) {
            return;
        }
        examine_gpu(machine, place);
    }
}

/// What a GPU has free for the weights of a measurement. One with nothing keeps the assumed rates, and so does one
/// that has not been examined.
inline size_t bytes_to_measure(const Machine::Gpu& gpu) {
    const size_t free_bytes = gpu.is_examined ? gpu.free_bytes : 0;
    return free_bytes - std::min(free_bytes, gpu::scratch_bytes(rate_workload) + 32 * mebibyte);
}

inline GpuRates measure_gpu(const Machine& machine, const Machine::Gpu& gpu) {
    return measure_gpu_rates(*gpu::open_backend(gpu.device, rate_workload), bytes_to_measure(gpu), machine, gpu.node);
}

inline selftest::Opener opener_of(int device) {
    return [device](const Workload& workload) { return gpu::open_backend(device, workload); };
}

inline selftest::TimingRoom timing_room_of(const Machine::Gpu& gpu) {
    return {gpu.free_bytes / 2, device_of(gpu).l2_cache_bytes};
}

/// Whether the plan should be made again with measured rates.
inline bool depends_on_rates(const Plan& plan, const PlanOptions& wishes) {
    return !wishes.reproducible &&
           std::ranges::any_of(plan.gpus, [](const Plan::Memory& gpu) { return gpu.pool.size_bytes > 0; });
}

}  // namespace moe
