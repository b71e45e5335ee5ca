// The threads that do all CPU work: one team for each NUMA node, with queues and barriers of its own.
#pragma once

#include <chrono>
#include <climits>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/cpu_node.h"
#include "core/units.h"
#include "cpu/reading_list.h"

namespace moe::cpu {

constexpr int cache_line_bytes = 64;
constexpr size_t worker_scratch_bytes = 256 * kibibyte;

struct Range {
    int begin = 0;
    int end = 0;

    int size() const { return end - begin; }
};

/// The thread on which a task runs.
struct Worker {
    int index;  ///< among all threads
    int node;   ///< among `Workers::nodes()`
    std::byte* scratch_memory;

    /// This thread's own memory, which holds whatever the last task left.
    template <class T>
    T& scratch() const {
        static_assert(sizeof(T) <= worker_scratch_bytes && std::is_trivial_v<T>);
        return *reinterpret_cast<T*>(scratch_memory);
    }
};

/// Refers to a `void(Range items, const Worker&)` function, which must outlive it.
class Task {
public:
    Task() = default;
    template <class Function>
    Task(const Function& function)
        : function_(&function), call_([](const void* erased, Range items, const Worker& worker) {
              (*static_cast<const Function*>(erased))(items, worker);
          }) {}

    void operator()(Range items, const Worker& worker) const { call_(function_, items, worker); }

private:
    const void* function_ = nullptr;
    void (*call_)(const void*, Range, const Worker&) = nullptr;
};

/// Threads claim items in chunks that shrink as the work runs out, so that they finish together. Larger chunks save
/// about 1 µs a call, and lose more than that by leaving a thread idle (measured).
struct Phase {
    std::span<const Range> items;  ///< for each node
    Task task;
    int min_chunk = 1;
    int max_chunk = INT_MAX;
};

struct WorkerOptions {
    /// By default longer than a GPU takes over one layer or the output head, so that decoding never wakes a thread.
    std::chrono::microseconds spin{2000};
    /// Takes the place of threads of our own. It calls `work` on up to so many threads, and returns when all are done.
    std::function<void(int threads, const std::function<void()>& work)> lender = {};
};

/// The calling thread counts as the first thread of the first node. One thread calls at a time.
/// An idle worker spins for a moment, since the next job is usually microseconds away, and then sleeps.
class Workers {
public:
    static constexpr int max_phases = 2;
    static constexpr size_t max_nodes = 64;

    explicit Workers(std::vector<CpuNode> nodes, WorkerOptions options = {});
    Workers(const Workers&) = delete;
    Workers& operator=(const Workers&) = delete;
    ~Workers();

    const std::vector<CpuNode>& nodes() const { return nodes_; }
    int threads() const { return threads_; }

    /// What to give `map_memory` for memory that one node reads, or that all do.
    std::span<const int> memory_of(int node) const;
    std::span<const int> shared_memory() const;

    /// A node's part of `count` things, in proportion to its threads.
    Range share_of(int node, int count) const;

    /// Puts mapped memory that has not been written yet on a bound node. Where the system refuses to bind it, as
    /// containers may, that node's threads touch it first.
    void place(std::span<std::byte> memory, int node);
    bool binding_was_refused() const { return binding_was_refused_; }

    /// Keeps the calling thread on the core that is left free for it.
    void pin_caller() const;

    /// Has the threads sleep now rather than spin, since others need their cores. The next job wakes them.
    void rest();
    /// Leaves so many of the last node's cores to other threads, as far as it has more than one, until the next call.
    void spare_cores(int count);

    /// A node starts a phase when it has finished the one before; it does not wait for other nodes.
    /// If tasks throw, one of the exceptions comes out here, and some items may be left undone.
    void run(std::span<const Phase> phases);

    /// Runs items that belong to no node. Up to `min_chunk` of them wake nobody.
    void run(int items, int min_chunk, Task task);

    /// What a node's threads read while they have no job. The next job withdraws it. Lent threads read nothing.
    ReadingList& reading_list(int node);
    /// Before they are filled, and before any memory on them is freed.
    void clear_reading_lists();
    /// Publishes every node's list, and wakes its threads.
    void start_reading();

private:
    class Team;

    void work_on_lent_threads();
    void work_for_all(int thread);

    std::vector<CpuNode> nodes_;
    WorkerOptions options_;
    std::vector<int> os_indices_;  ///< empty unless the nodes are bound
    std::vector<std::unique_ptr<Team>> teams_;
    std::vector<Range> shares_;
    int threads_ = 0;
    bool binding_was_refused_ = false;
};

/// Treats `items` as cells of a table with rows of `row_length`, and calls `visit(row, columns)` for each row touched.
template <class Visitor>
void for_each_row(Range items, int row_length, const Visitor& visit) {
    for (int row = items.begin / row_length; row * row_length < items.end; ++row) {
        const int start = row * row_length;
        visit(row, Range{std::max(items.begin - start, 0), std::min(items.end - start, row_length)});
    }
}

}  // namespace moe::cpu
