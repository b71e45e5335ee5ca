// The flags with which `plan` describes a machine other than this one.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace moe::program {

class Flags;

/// Rates are in GB or G multiplies a second.
struct MachineOptions {
    std::optional<std::string> topology;
    std::optional<int> sockets, cores;
    std::optional<size_t> ram_bytes;
    std::vector<std::string> gpus, vram_sizes;
    std::optional<float> ram_rate, core_rate, vram_rate, gpu_rate, pcie_rate;

    bool has_own_cpu() const { return topology || sockets || cores; }
    /// Another CPU comes with no GPUs but those that are described.
    bool has_own_gpus() const { return has_own_cpu() || !gpus.empty() || !vram_sizes.empty(); }
};

void add_machine_flags(Flags& flags, MachineOptions& machine);

}  // namespace moe::program
