// This machine's GPUs, for the planner. It is all inline, since each program chooses the GPU backend that it links.
#pragma once

#include <algorithm>

#include "gpu/gpu.h"
#include "libmoe/core/units.h"
#include "libmoe/model/rates.h"
#include "placement/planner.h"
#include "placement/system_files.h"

namespace moe {

inline void add_real_gpus(Machine& machine, std::optional<int> only = {}) {
    const gpu::Survey survey = gpu::find_devices(only);
    machine.why_no_gpu = survey.why_none;
    for (const gpu::Device& device : survey.devices) {
        machine.gpus.push_back(
            {device.index, device.free_bytes, device.name, SystemFiles("/").node_of_device(device.pci_address)});
    }
}

/// What a card has free for the weights of a measurement. One with nothing keeps the assumed rates.
inline size_t bytes_to_measure(const Machine::Gpu& card) {
    return card.free_bytes - std::min(card.free_bytes, gpu::scratch_bytes(rate_workload) + 32 * mebibyte);
}

inline GpuRates measure_card(const Machine& machine, const Machine::Gpu& card) {
    return measure_gpu_rates(*gpu::open_backend(card.device, rate_workload), bytes_to_measure(card), machine,
                             card.node);
}

/// Whether the plan should be made again with measured rates.
inline bool depends_on_rates(const Plan& plan, const Wishes& wishes) {
    return !wishes.reproducible &&
           std::ranges::any_of(plan.gpus, [](const Plan::Memory& gpu) { return gpu.pool.size_bytes > 0; });
}

}  // namespace moe
