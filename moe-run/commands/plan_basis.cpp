#include "moe-run/commands/plan_basis.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "libmoe/hardware/gpus.h"
#include "moe-run/setup.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

constexpr int usual_cores = 22;
constexpr size_t usual_socket_bytes = 256 * gibibyte;

void share_ram(Machine& machine, size_t size_bytes) {
    machine.free_ram_bytes = size_bytes;
    for (Machine::Node& node : machine.nodes) {
        node.free_bytes = size_bytes / machine.nodes.size();
    }
}

Machine machine_of_sockets(int sockets, int cores) {
    Machine machine;
    for (int socket = 0; socket < sockets; ++socket) {
        std::vector<int>& cpus = machine.nodes.emplace_back(Machine::Node{socket, std::vector<int>(cores)}).cpus;
        std::iota(cpus.begin(), cpus.end(), socket * cores);
    }
    machine.has_numa = sockets > 1;
    share_ram(machine, sockets * usual_socket_bytes);
    return machine;
}

void add_described_gpus(Machine& machine, const MachineOptions& described) {
    machine.why_no_gpu = "the machine is described without one; see --vram and --gpu";
    for (size_t index = 0; index < std::max(described.gpus.size(), described.vram_sizes.size()); ++index) {
        Machine::Gpu gpu = index < described.gpus.size() ? gpu_named(described.gpus[index]) : unnamed_gpu();
        if (index < described.vram_sizes.size()) {
            gpu.free_bytes = free_of_gpu(parse_size("--vram", described.vram_sizes[index]));
        }
        gpu.device = static_cast<int>(machine.gpus.size());
        if (gpu.free_bytes > 0) {
            machine.gpus.push_back(gpu);
        }
    }
}

std::vector<std::string> list_assumptions(const Machine& machine, const MachineOptions& described) {
    std::vector<std::string> found;
    const std::string cores = fmt::format("{} × {} cores", machine.nodes.size(), machine.nodes.front().cpus.size());
    if (!described.has_own_cpu() && (described.has_own_gpus() || described.ram_bytes)) {
        found.push_back(
            fmt::format("the CPU is this machine's, with {}; --sockets and --cores describe another", cores));
    } else if (described.sockets.has_value() != described.cores.has_value()) {
        found.push_back(fmt::format("the CPU has {}; see --sockets and --cores", cores));
    }
    if (described.has_own_cpu() || described.ram_bytes) {
        found.push_back(fmt::format("all {} of RAM are free{}", format_bytes(machine.free_ram_bytes),
                                    described.ram_bytes ? "" : "; see --ram"));
    } else if (described.has_own_gpus()) {
        found.push_back(
            fmt::format("the RAM is this machine's, with {} free; see --ram", format_bytes(machine.free_ram_bytes)));
    }
    if (described.has_own_gpus() && !machine.gpus.empty()) {
        found.emplace_back("nothing else uses the cards, and the driver takes up to 384 MiB of each");
    }
    return found;
}

}  // namespace

Machine described_machine(const MachineOptions& described, const Machine& here) {
    Machine machine = described.topology ? machine_of_topology(*described.topology)
                      : described.has_own_cpu()
                          ? machine_of_sockets(described.sockets.value_or(1), described.cores.value_or(usual_cores))
                          : here;
    if (described.ram_bytes) {
        share_ram(machine, *described.ram_bytes);
        machine.warnings = described.topology ? std::vector<std::string>() : machine.warnings;
    }
    if (described.has_own_gpus()) {
        add_described_gpus(machine, described);
    }
    return machine;
}

PlanBasis find_rates(Machine& machine, const MachineOptions& described) {
    PlanBasis basis = {{}, list_assumptions(machine, described)};
    std::string device = "cpu";
    bool is_measured = !described.has_own_cpu();
    const auto settle = [&](double& rate, std::optional<float> given, std::string_view name, std::string_view unit) {
        if (given && !(*given > 0 && std::isfinite(*given))) {
            throw bad_input("--{} is {}; expected a number above 0", name, *given);
        }
        rate = given ? *given * 1e9 : rate;
        basis.rates.push_back({device, name, unit, rate / 1e9,
                               given         ? Rate::Source::given
                               : is_measured ? Rate::Source::measured
                                             : Rate::Source::assumed});
    };
    if (is_measured) {
        measurements().learn_cpu_rates(machine);
    }
    settle(machine.rates.node_read, described.ram_rate, "ram-rate", "GB/s of RAM a node");
    settle(machine.rates.core_read, {}, "core-read-rate", "GB/s a core");
    settle(machine.rates.core_multiplies, described.core_rate, "core-rate", "G multiplies/s a core");
    // No run will follow a plan for described GPUs, so it need not be the one that nominal rates give.
    if (described.has_own_gpus()) {
        machine.nominal_rates.reset();
    }
    for (size_t place = 0; place < machine.gpus.size(); ++place) {
        Machine::Gpu& gpu = machine.gpus[place];
        device = fmt::format("gpu.{}", gpu.device);
        is_measured = !described.has_own_gpus() && bytes_to_measure(gpu) > 0;
        if (is_measured) {
            measurements().learn_gpu_rates(machine, place);
        }
        settle(gpu.rates.read, described.vram_rate, "vram-rate", "GB/s of VRAM");
        settle(gpu.rates.multiplies, described.gpu_rate, "gpu-rate", "G multiplies/s");
        settle(gpu.rates.link, described.pcie_rate, "pcie-rate", "GB/s over PCIe");
        gpu.rates.far_link = described.pcie_rate ? gpu.rates.link : gpu.rates.far_link;
    }
    return basis;
}

}  // namespace moe::program
