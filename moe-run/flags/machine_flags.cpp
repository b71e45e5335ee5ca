#include "moe-run/flags/machine_flags.h"

#include "moe-run/flags/flags.h"
#include "placement/notation.h"

namespace moe::program {

void add_machine_flags(Flags& flags, MachineOptions& machine) {
    constexpr int max_sockets = 64;
    constexpr int max_cores = 1024;
    flags.heading("Another machine (the plan says what it assumes of all that you leave out)");
    flags.add(
        "--ram", "SIZE", [&machine](const std::string& text) { machine.ram_bytes = parse_size("--ram", text); },
        "of all sockets together, such as 512GB");
    flags.integer("--sockets", machine.sockets, 1, max_sockets, "each with its own NUMA node [1]");
    flags.integer("--cores", machine.cores, 1, max_cores, "physical cores of each socket [22]");
    flags.text("--topology", "XML|TEXT", machine.topology,
               "from lstopo, or such as \"pack:2 [numa(memory=256GB)] core:22 pu:2\"");
    flags.exclude("--topology", "--sockets");
    flags.exclude("--topology", "--cores");
    flags.add(
        "--vram", "SIZE,...", [&machine](const std::string& list) { machine.vram_sizes = split_list(list); },
        "each card's memory");
    flags.add(
        "--gpu", "CARD,...", [&machine](const std::string& list) { machine.gpus = split_list(list); },
        "each card's preset, such as 3090 or P100");
    flags.real("--ram-rate", machine.ram_rate, "GB/s that a node reads [55]");
    flags.real("--core-rate", machine.core_rate, "G multiplies/s of a core [45]");
    flags.real("--vram-rate", machine.vram_rate, "GB/s that a card reads [700]");
    flags.real("--gpu-rate", machine.gpu_rate, "G multiplies/s of a card [14000]");
    flags.real("--pcie-rate", machine.pcie_rate, "GB/s of the link [12]");
}

}  // namespace moe::program
