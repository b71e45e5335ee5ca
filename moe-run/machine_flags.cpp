#include "moe-run/machine_flags.h"

#include "moe-run/flags.h"
#include "placement/notation.h"

namespace moe::program {

void add_machine_flags(Flags& flags, MachineOptions& machine) {
    flags.heading("Another machine (what you leave out is assumed of a Xeon E5 v4 and a 3090 on PCIe 3)");
    flags.text("--topology", "XML|TEXT", machine.topology,
               "from lstopo, or such as \"pack:2 [numa(memory=256GB)] core:22 pu:2\"");
    flags.add(
        "--vram", "SIZE,...", [&machine](const std::string& list) { machine.vram_sizes = split_list(list); },
        "each card's memory");
    flags.add(
        "--gpu", "CARD,...", [&machine](const std::string& list) { machine.cards = split_list(list); },
        "each card's preset, such as 3090 or P100");
    flags.real("--ram-rate", machine.ram_rate, "GB/s that a node reads [55]");
    flags.real("--core-rate", machine.core_rate, "G multiplies/s of a core [45]");
    flags.real("--vram-rate", machine.vram_rate, "GB/s that a card reads [700]");
    flags.real("--gpu-rate", machine.gpu_rate, "G multiplies/s of a card [14000]");
    flags.real("--pcie-rate", machine.pcie_rate, "GB/s of the link [12]");
}

}  // namespace moe::program
