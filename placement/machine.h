// The part of a machine that this process may use.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/variants.h"

namespace moe {

/// As the kernels achieve them, in bytes or multiplies of Q4_K weights a second. The defaults are assumed for a Xeon
/// E5 v4 with four channels of DDR4-2400.
struct CpuRates {
    double core_read = 7e9;
    double node_read = 55e9;
    double core_multiplies = 45e9;
};

/// Likewise; the defaults are assumed for an RTX 3090 on PCIe 3.
struct GpuRates {
    double read = 700e9;
    double multiplies = 14e12;
    double link = 12e9;
    double far_link = link;  ///< from the memory of a node that the GPU is not on
};

struct Machine {
    struct Node {
        int os_index = 0;
        std::vector<int> cpus = {};  ///< one of each physical core
        size_t free_bytes = 0;
        size_t cache_bytes = 0;  ///< L2 and L3 together
    };

    struct Gpu {
        int device = 0;
        size_t free_bytes = 0;
        std::string name = {};
        std::optional<int> node = {};  ///< the system's number for the nearest
        GpuRates rates = {};
        std::optional<DecodeTimes> decode_times = {};  ///< for the model in hand
        bool is_examined = true;                       ///< false for a real GPU whose free memory is only estimated
        std::optional<GpuRates> nominal_rates = {};    ///< of a real GPU: what its data sheet promises
        bool has_tensor_cores = true;                  ///< of sm_80 or later, which the kernels for prompts need
    };

    std::vector<Node> nodes;       ///< those with both cores and memory
    bool has_numa = false;         ///< whether there are several nodes, counting those out of bounds
    std::optional<int> cpu_quota;  ///< whole cores' worth of time, where that is limited
    size_t free_ram_bytes = 0;
    size_t pin_limit_bytes = SIZE_MAX;
    std::string cpu_name;
    CpuRates rates;
    std::optional<CpuRates> nominal_rates;  ///< of a real CPU: what is assumed before it is measured
    std::vector<std::string> warnings;      ///< each with its cure

    std::vector<Gpu> gpus;  ///< for the caller to fill in
    std::string why_no_gpu;
};

/// Honours the cpuset, a surrounding `taskset` or `numactl`, and the control group's limits. It measures no rates.
Machine this_machine();

/// The machine of an hwloc XML file or synthetic description, with all its memory free.
Machine machine_of_topology(const std::string& file_or_synthetic);

/// A GPU that one might buy, such as "3090" or "P100", with rates assumed from its data sheet.
Machine::Gpu gpu_named(std::string_view name);

/// Gives real GPUs the rates of their data sheets as their nominal ones. If one has no preset, all count as equal.
void set_nominal_rates(std::span<Machine::Gpu> gpus);

/// The same machine, with nothing that was measured.
Machine at_nominal_rates(Machine machine);

/// One with the default rates, whose memory the caller fills in.
inline Machine::Gpu unnamed_gpu() {
    return {0, 0, "as fast as a 3090"};
}

/// What is free of a GPU's memory once the driver has made a context.
size_t free_of_gpu(size_t total_bytes);

}  // namespace moe
