// Stands in for the launch of a kernel. Its arguments are copied at once, and its PTX is interpreted in its turn.
#include <cstring>

#include "tests/emulator/calls.h"
#include "tests/emulator/modules.h"
#include "tests/emulator/ptx/grid.h"

namespace moe::emulator {
namespace {

/// What a block may have without asking for more, which the emulator does not offer.
constexpr size_t max_shared_bytes = 48 * kibibyte;

// A GPU's clock counts launches and instructions, so that timings repeat. They say nothing of a real GPU's speed.
constexpr double launch_seconds = 2e-6;
constexpr double instruction_seconds = 1e-11;
constexpr double slow_kernel_seconds = 1e-3;

class MemoryOfGpu final : public ptx::GlobalMemory {
public:
    MemoryOfGpu(const Machine& machine, Gpu& gpu) : machine_(machine), gpu_(gpu) {}

    Allocation allocation_at(const std::byte* address) override {
        const std::span<std::byte> own = gpu_.memory.allocations().around(address);
        for (const Gpu* peer : gpu_.peers) {
            if (const std::span<std::byte> theirs = peer->memory.allocations().around(address); !theirs.empty()) {
                has_read_peer = true;
                return {theirs, true};
            }
        }
        return own.empty() ? Allocation{machine_.pinned().around(address), true} : Allocation{own};
    }

    std::byte* through_cache(std::byte* address) override {
        if (machine_.pinned().around(address).empty()) {
            return nonsense_.data();  // A line of a peer's memory may be stale too.
        }
        if (!gpu_.host_lines) {
            return address;
        }
        std::byte* start = line_of(address);
        const auto [line, is_new] = gpu_.host_lines->try_emplace(start);
        if (is_new) {
            const std::span<std::byte> pinned = machine_.pinned().around(address);
            std::copy(start, std::min(start + line->second.size(), pinned.data() + pinned.size()),
                      line->second.begin());
        }
        return &line->second[address - start];
    }

    std::byte* past_cache(std::byte* address) override {
        const bool is_lost = machine_.setup.peer_access == PeerAccess::reads_nonsense;
        return is_lost && machine_.pinned().around(address).empty() ? nonsense_.data() : address;
    }

    void evict(std::byte* address) override {
        if (gpu_.host_lines) {
            gpu_.host_lines->erase(line_of(address));
        }
    }

    bool has_read_peer = false;

private:
    static std::byte* line_of(std::byte* address) {
        return address - reinterpret_cast<uintptr_t>(address) % sizeof(Gpu::Line);
    }

    const Machine& machine_;
    Gpu& gpu_;
    Gpu::Line nonsense_ = {};
};

RegisteredKernel& kernel_at(const void* stub) {
    const auto found = registered_kernels().find(stub);
    require(found != registered_kernels().end(), cudaErrorInvalidDeviceFunction, "there is no such kernel");
    return found->second;
}

void check_limits(const cudaLaunchConfig_t& config, const ptx::Kernel& kernel) {
    const auto within = [](dim3 size, dim3 limit) {
        return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
    };
    const dim3 block = config.blockDim;
    require(within(config.gridDim, {INT32_MAX, 65535, 65535}), cudaErrorInvalidConfiguration,
            "the grid is empty or too large");
    require(within(block, {1024, 1024, 64}) && static_cast<int>(block.x * block.y * block.z) <= kernel.max_threads,
            cudaErrorInvalidConfiguration, "the block is empty or too large");
    require(kernel.static_shared_bytes + config.dynamicSmemBytes <= max_shared_bytes, cudaErrorInvalidValue,
            "too much shared memory");
}

std::vector<std::byte> copy_arguments(const ptx::Kernel& kernel, void** arguments) {
    std::vector<std::byte> bytes;
    for (const ptx::Declaration& parameter : kernel.parameters) {
        bytes.resize(parameter.offset + parameter.size_bytes);
        std::memcpy(&bytes[parameter.offset], *arguments++, parameter.size_bytes);
    }
    return bytes;
}

bool is_named(const RegisteredKernel& kernel, const std::string& part) {
    return !part.empty() && kernel.name.find(part) != std::string_view::npos;
}

void launch(Machine& machine, const cudaLaunchConfig_t& config, const void* stub, void** arguments) {
    Queue& queue = queue_of_current_gpu(machine, config.stream);
    Gpu& gpu = *queue.gpu;
    const Setup& setup = machine.setup;
    require(setup.has_kernel_code, cudaErrorNoKernelImageForDevice, "no kernel image suits the device");
    RegisteredKernel& kernel = kernel_at(stub);
    check_limits(config, kernel.code());
    queue.has_run_kernels = true;
    machine.admit(Call::launch);
    machine.load(gpu, stub, kernel_code_bytes);
    const size_t shared_bytes = kernel.code().static_shared_bytes + config.dynamicSmemBytes;
    const int number = machine.kernel_numbers.try_emplace(stub, machine.counts.kernels).first->second;
    machine.counts.kernels = static_cast<int>(machine.kernel_numbers.size());
    if (setup.watch_launches) {
        setup.watch_launches({kernel.name, size_t{config.gridDim.x} * config.gridDim.y * config.gridDim.z,
                              config.blockDim.x * config.blockDim.y * config.blockDim.z, shared_bytes});
    }
    if (number == setup.broken_kernel || is_named(kernel, setup.idle_kernel) || setup.is_header_only) {
        return;
    }
    ptx::Launch call = {
        &kernel.code(),  config.gridDim, config.blockDim, shared_bytes, copy_arguments(kernel.code(), arguments),
        setup.bank_turns};
    machine.enqueue(queue, {{}, [&machine, &gpu, &kernel, call]() mutable {
                                require(!is_named(kernel, machine.setup.crashing_kernel), cudaErrorIllegalAddress,
                                        "a planted crash");
                                MemoryOfGpu memory(machine, gpu);
                                const auto count = static_cast<double>(ptx::run_grid(call, memory, machine.random));
                                gpu.clock_seconds += launch_seconds + instruction_seconds * count +
                                                     is_named(kernel, machine.setup.slow_kernel) * slow_kernel_seconds;
                                machine.counts.peer_reads += memory.has_read_peer ? 1 : 0;
                                kernel.has_run = true;
                            }});
}

}  // namespace
}  // namespace moe::emulator

using namespace moe::emulator;

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** arguments) {
    return call([&](Machine& machine) { launch(machine, *config, stub, arguments); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
    return call([&](Machine& machine) {
        machine.current_gpu();
        *attributes = {};
        attributes->ptxVersion = kernel_at(stub).code().module.architecture;
    });
}
