// The emulated GPUs and their queues of work.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>

#include "tests/emulator/emulator.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"

namespace moe::emulator {

struct Gpu {
    using Line = std::array<std::byte, 32>;

    Gpu(size_t total_bytes, bool is_header_only) : memory(total_bytes, is_header_only) {}

    DeviceMemory memory;
    bool has_context = false;
    size_t page_table_bytes = 0;
    double clock_seconds = 0;
    /// While a graph runs: what its kernels have read of the host's memory, and may read again though it is stale.
    std::optional<std::map<const std::byte*, Line>> host_lines;
    std::set<const void*> loaded_kernels;
    std::set<Gpu*> peers;
    std::optional<Fault> fault;  ///< spoils every later call, as on a real GPU
};

struct Queue;

/// A point in a queue. The default one has always been passed.
struct Mark {
    std::shared_ptr<const Queue> queue;
    uint64_t position = 0;

    bool passed() const;
};

struct Task {
    Mark after;
    std::function<void()> run;
    std::function<bool()> may_start = {};  ///< for a wait that only the host can end
    bool raises_flag = false;
};

struct Queue : std::enable_shared_from_this<Queue> {
    Gpu* gpu = nullptr;
    std::deque<Task> tasks;
    uint64_t done = 0;
    std::optional<std::vector<Task>> captured;  ///< during a capture
    bool capture_is_invalid = false;
    bool has_run_kernels = false;

    Mark end() const { return {shared_from_this(), done + tasks.size()}; }
};

class Machine {
public:
    explicit Machine(Setup wanted);
    Machine(const Machine&) = delete;
    Machine& operator=(const Machine&) = delete;
    ~Machine();

    Gpu& gpu(int index);
    /// Makes a GPU the calling thread's, and gives it a context.
    void select(int index);
    static int selected();
    /// The calling thread's GPU. Throws its fault, if it has one.
    Gpu& current_gpu();

    /// Counts a call, and throws if it is the one that was chosen to fail.
    void admit(Call call);
    void fail_after(Call call, int successes) { countdowns_[call] = successes; }

    /// Loads a kernel's or a library's code on its first use on a GPU.
    void load(Gpu& gpu, const void* code, size_t size_bytes);

    std::byte* allocate_pinned(size_t size_bytes);
    void free_pinned(void* start);
    const Allocations& pinned() const { return pinned_; }
    /// Copies can reach registered memory. Kernels would need another address for it.
    const Allocations& registered() const { return registered_; }
    void register_memory(std::byte* start, size_t size_bytes);
    void unregister_memory(std::byte* start);
    bool is_past_quota() const { return is_past_quota_; }
    /// The GPU whose addresses include this one; null for the host's.
    Gpu* owner_of(const void* address);
    /// Whether work on a GPU can reach the range: in that GPU's memory, or pinned.
    bool reaches(const Gpu& gpu, const void* start, size_t size_bytes) const;

    cudaStream_t create_queue();
    Queue& queue(cudaStream_t stream);
    void destroy_queue(cudaStream_t stream);

    /// Work mostly stays queued until the host waits for it. Now and then, by the seed, it runs at once.
    void enqueue(Queue& queue, Task task);
    /// Runs tasks, from queues in an order drawn by the seed, until the mark is passed and no further. If they are held
    /// by a flag, it gives other threads some seconds to raise it, and then spoils the GPU.
    void run_until(const Mark& mark);
    /// Has the machine's own thread run a queue up to a mark, as far as flags let it, while the host makes no call.
    void run_in_background(const Mark& mark);
    /// One turn of that thread. Returns whether there is more to do.
    bool advance_background();
    /// Lets time pass while the host polls: the queues run a little, or as far as they can.
    void run_awhile();
    /// Spoils any capture under way, and throws if there is one.
    void forbid_in_capture();

    Setup setup;
    bool loses_uploads = false;
    std::map<const void*, int> kernel_numbers;
    std::minstd_rand random;
    Counts counts;

private:
    /// Makes a GPU pay for the page tables of so much registered memory.
    void map_registered(Gpu& gpu, size_t size_bytes) const;
    /// Returns whether `is_enough` came to hold before all queues were empty or held.
    bool run_tasks(const std::function<bool()>& is_enough);

    std::deque<Gpu> gpus_;
    std::vector<std::shared_ptr<Queue>> queues_;
    Allocations pinned_;
    Allocations registered_;
    size_t registered_bytes_ = 0;
    bool is_past_quota_ = false;
    std::vector<Mark> background_;
    std::map<Call, int> countdowns_;
};

/// The one machine, locked for as long as this object lives.
class LockedMachine {
public:
    LockedMachine();
    ~LockedMachine();

    Machine& operator*() const { return *machine_; }
    Machine* operator->() const { return machine_; }

private:
    std::scoped_lock<std::mutex> lock_;
    Machine* machine_;
};

}  // namespace moe::emulator
