// How tests steer the CUDA emulator. A program that never calls `reset` gets the machine of its environment:
//
//   MOE_EMULATED_GPUS=256MiB,256MiB   the memory of each GPU; empty for none; one of 256 MiB when unset
//   MOE_EMULATED_SEED=7               decides every order that CUDA leaves open
//   MOE_EMULATED_PEERS=1              the GPUs have peer access
//   MOE_EMULATED_FAULTS=no-flags      any of no-registration, no-flags, lost-flags, broken-kernel, wrong-variant and
//                                     crashing-variant
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/units.h"

namespace moe::emulator {

/// What the driver takes from a GPU for itself. The amounts are invented, and small enough for small GPUs.
constexpr size_t context_bytes = 8 * mebibyte;
constexpr size_t cublas_handle_bytes = 2 * mebibyte;
constexpr size_t kernel_code_bytes = 16 * kibibyte;  ///< at each kernel's first launch
constexpr size_t cublas_code_bytes = mebibyte;       ///< at its first product
constexpr int l2_cache_bytes = 64 * kibibyte;

/// What becomes of a stream's writes to flags, and of its waits for them.
enum class Flags { work, missing, writes_are_lost, waits_do_not_hold };

/// Whether a GPU can read another's memory once it has asked to. Some machines grant it and then deliver nonsense.
enum class PeerAccess { refused, works, reads_nonsense };

struct KernelLaunch {
    std::string_view name;  ///< mangled
    size_t blocks;
    unsigned threads;
    size_t shared_bytes;
};

/// Of shared memory's banks. Conflicts make the turns that are taken more than those that are needed.
struct BankTurns {
    size_t needed = 0;
    size_t taken = 0;
};

struct Setup {
    std::vector<size_t> gpu_bytes = {256 * mebibyte};
    uint32_t seed = 0;
    int compute_capability = 86;
    int multiprocessors = 4;
    int driver_version = 99000;  ///< as CUDA numbers it; 0 for no driver
    bool has_cublas = true;
    bool has_kernel_code = true;

    bool can_register = true;
    /// Beyond it, registration is refused, and then so is device memory until something is unregistered, as in WSL2.
    size_t registration_quota_bytes = SIZE_MAX;
    /// Registered memory takes one part in so many from every GPU that has a context, for its page tables.
    size_t page_table_ratio = 512;
    /// A call that would put more into a stream, a graph's launch included, blocks until there is room.
    size_t queue_depth = 1024;
    /// Whether a kernel's first use waits for its GPU to drain, and holds the lock that every call needs meanwhile.
    bool loading_drains = false;
    Flags flags = Flags::work;
    PeerAccess peer_access = PeerAccess::refused;
    bool graph_launch_blocks = false;  ///< as under CUDA_LAUNCH_BLOCKING
    int broken_kernel = -1;            ///< does nothing; kernels are numbered by their first launches
    int stalled_wait = -1;   ///< takes 0.15 s longer, as on a busy machine; the host's waits are numbered from 0
    int ignored_event = -1;  ///< nothing waits for it; events are numbered as they are created

    // Each of these is a part of a name, and applies to all kernels that have it.
    std::string idle_kernel = {};  ///< does nothing
    std::string crashing_kernel = {};
    std::string slow_kernel = {};

    /// Nothing is computed or copied, so a model of any size costs no time and no memory.
    bool is_header_only = false;
    std::function<void(const KernelLaunch&)> watch_launches = {};
    BankTurns* bank_turns = nullptr;  ///< counts them, which is slow
};

/// Throws `moe::Error` if a variable cannot be read.
Setup setup_from_environment();

/// Replaces the machine. Whatever was allocated or created on the old one is gone.
void reset(const Setup& setup);

/// Changes `Setup::flags` in the running machine.
void change_flags(Flags flags);

/// From now on, a GPU runs nothing and fails every call.
void break_gpu(int device);

/// From now on, copies from registered memory do nothing.
void lose_uploads();

/// Whether the calling thread is within the emulator, whose use of the heap is no part of the product's.
bool is_in_call();

enum class Call { allocation, launch };

/// Lets `successes` more such calls pass, and fails the next. Allocations are of memory, registrations, streams,
/// events, graphs and handles.
void fail_after(Call call, int successes);

struct Counts {
    int allocations = 0;
    int launches = 0;  ///< of kernels, cuBLAS products and whole graphs
    int queued = 0;    ///< calls that add anything to a stream
    int kernels = 0;   ///< different ones
    int waits = 0;     ///< of the host for a stream or an event
    int events = 0;
    int contexts = 0;
    int peer_reads = 0;         ///< launches that read another GPU's memory
    int waits_for_uploads = 0;  ///< of the host, for unfinished work of a stream that has never run a kernel
    int live = 0;               ///< allocations not yet returned
    std::set<int> events_that_streams_await;
};

Counts counts();

/// The mangled names of the program's kernels that no machine has run.
std::vector<std::string> kernels_never_run();

/// The most that has been allocated on a GPU at once, not counting what the driver takes.
size_t peak_bytes(int device);

}  // namespace moe::emulator
