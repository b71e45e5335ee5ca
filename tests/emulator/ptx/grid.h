// Runs a kernel on the CPU, a warp at a time.
#pragma once

#include <random>
#include <span>

#include "tests/emulator/emulator.h"
#include "tests/emulator/ptx/kernel.h"

namespace moe::emulator::ptx {

/// The global memory that a kernel can reach.
class GlobalMemory {
public:
    struct Allocation {
        std::span<std::byte> bytes;
        bool is_remote = false;  ///< the host's or a peer's
    };

    /// An empty one if the address is out of reach.
    virtual Allocation allocation_at(const std::byte* address) = 0;
    /// Where a load that the GPU may cache finds remote bytes, and where one that it may not does.
    virtual std::byte* through_cache(std::byte* address) = 0;
    virtual std::byte* past_cache(std::byte* address) = 0;
    virtual void evict(std::byte* address) = 0;

protected:
    ~GlobalMemory() = default;
};

struct Launch {
    const Kernel* kernel;
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes;
    std::vector<std::byte> arguments;
    BankTurns* bank_turns;
};

/// Runs blocks and warps in an order drawn from `random`, and returns how many instructions the warps executed.
/// Throws a `Fault` for a bad access, a race in shared memory, or threads that diverge where they must not.
uint64_t run_grid(Launch& launch, GlobalMemory& memory, std::minstd_rand& random);

}  // namespace moe::emulator::ptx
