#include "cpu/workers.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <thread>
#include <utility>

#include "core/error.h"
#include "cpu/memory.h"
#include "cpu/spinner.h"

namespace moe::cpu {
namespace {

template <class Condition>
void spin_until(const Condition& holds) {
    for (Spinner spinner; !holds();) {
        spinner.pause();
    }
}

/// A team that fills its node has a core for each thread. A smaller one may roam the node, so that two processes
/// do not both crowd onto its first cores.
void pin(const CpuNode& node, int thread) {
    if (node.cpus.empty()) {
        return;
    }
    std::span<const int> cpus = node.cpus;
    if (std::cmp_equal(node.threads, cpus.size())) {
        cpus = cpus.subspan(thread, 1);
    }
    std::vector<cpu_set_t> sets(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
    const size_t size_bytes = sets.size() * sizeof(cpu_set_t);
    for (const int cpu : cpus) {
        CPU_SET_S(cpu, size_bytes, sets.data());
    }
    sched_setaffinity(0, size_bytes, sets.data());  // A refusal costs only speed.
}

}  // namespace

/// One node's threads. A job waits only for those that joined it, so one that sleeps or has lost its core to
/// another process holds nobody up.
class Workers::Team {
public:
    Team(const CpuNode& node, int node_index, int first_thread, std::span<const int> memory)
        : node_(node),
          node_index_(node_index),
          first_thread_(first_thread),
          scratch_(map_memory(node.threads * worker_scratch_bytes, memory)),
          reading_list_(node.cache_bytes) {}

    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;

    ~Team() {
        stopping_ = true;
        spare_cores(0);
        announce();
    }

    void start_threads(std::chrono::microseconds spin) {
        for (int thread = node_index_ == 0 ? 1 : 0; thread < node_.threads; ++thread) {
            threads_.emplace_back([this, thread, spin] { serve(thread, spin); });
        }
    }

    Worker worker(int thread) const {
        return {first_thread_ + thread, node_index_, scratch_.get() + thread * worker_scratch_bytes};
    }

    ReadingList& reading_list() { return reading_list_; }

    void start_reading() {
        if (reading_list_.publish()) {
            announce();
        }
    }

    void rest() {
        reading_list_.withdraw();
        resting_.store(true, std::memory_order_relaxed);
    }

    void spare_cores(int count) {
        const int cores = std::max(static_cast<int>(node_.cpus.size()), node_.threads);
        if (const int working = std::max(cores - count, 1); working != working_threads_.exchange(working)) {
            working_threads_.notify_all();
        }
    }

    void open(std::span<const Phase> phases) {
        reading_list_.withdraw();
        resting_.store(false, std::memory_order_relaxed);
        phases_ = phases.size();
        for (size_t phase = 0; phase < phases_; ++phase) {
            Queue& queue = queues_[phase];
            queue.phase = phases[phase];
            queue.items = phases[phase].items[node_index_];
            queue.next_chunk.store(0, std::memory_order_relaxed);
            queue.unfinished.store(queue.items.size(), std::memory_order_relaxed);
        }
        door_.fetch_or(door_open);
        announce();
    }

    void work(const Worker& self) {
        for (size_t phase = 0; phase < phases_; ++phase) {
            if (phase > 0) {
                spin_until([&] { return queues_[phase - 1].unfinished == 0; });
            }
            drain(queues_[phase], self);
        }
    }

    /// Waits for the job, and returns what it threw.
    std::exception_ptr close() {
        for (size_t phase = 0; phase < phases_; ++phase) {
            spin_until([&] { return queues_[phase].unfinished == 0; });
        }
        door_.fetch_and(~door_open);
        spin_until([&] { return door_ == 0; });
        failed_.store(false, std::memory_order_relaxed);
        return std::exchange(error_, nullptr);
    }

private:
    /// One line holds all that a thread needs to start, since each further one costs it 100 ns.
    struct alignas(cache_line_bytes) Queue {
        std::atomic<int> next_chunk;
        std::atomic<int> unfinished;  ///< items
        Range items;
        Phase phase;
    };
    static_assert(sizeof(Queue) == cache_line_bytes);

    static constexpr unsigned door_open = 1U << 31;

    void announce() {
        ++jobs_announced_;
        jobs_announced_.notify_all();
    }

    void await_job(int jobs_seen, std::chrono::microseconds spin) {
        reading_list_.read([&] { return jobs_announced_.load(std::memory_order_relaxed) != jobs_seen; });
        const auto deadline = std::chrono::steady_clock::now() + spin;
        for (Spinner spinner; jobs_announced_ == jobs_seen;) {
            if (spin.count() == 0 || resting_.load(std::memory_order_relaxed) ||
                (spinner.pause() && std::chrono::steady_clock::now() > deadline)) {
                jobs_announced_.wait(jobs_seen);
            }
        }
    }

    void serve(int thread, std::chrono::microseconds spin) {
        pin(node_, thread);
        const Worker self = worker(thread);
        for (int jobs_seen = 0;;) {
            for (int working = 0; (working = working_threads_) <= thread;) {
                working_threads_.wait(working);
            }
            await_job(jobs_seen, spin);
            jobs_seen = jobs_announced_;
            if (stopping_) {
                return;
            }
            if ((door_++ & door_open) != 0) {
                work(self);
            }
            --door_;
        }
    }

    /// Every thread cuts the items into the same chunks, so a claim is one addition, which cannot fail and be retried.
    /// A chunk is one thread's share of what is left. The first ones are half a share, in case their thread is slow.
    void drain(Queue& queue, const Worker& self) {
        const auto claim = [&] { return queue.next_chunk.fetch_add(1, std::memory_order_relaxed); };
        int claimed = claim();
        const Phase phase = queue.phase;
        const float share = 1 / static_cast<float>(node_.threads);
        int finished = 0;
        const Range all = queue.items;
        Range left = all;
        for (int chunk = 0; left.size() > 0; ++chunk) {
            const int divided = std::min(left.size(), all.size() / 2);
            const int fair_share = static_cast<int>(static_cast<float>(divided) * share) + 1;
            const int size = std::min(std::clamp(fair_share, phase.min_chunk, phase.max_chunk), left.size());
            left.begin += size;
            if (chunk == claimed) {
                attempt(phase.task, {left.begin - size, left.begin}, self);
                finished += size;
                claimed = left.size() > 0 ? claim() : 0;
            }
        }
        if (finished > 0) {
            queue.unfinished -= finished;
        }
    }

    void attempt(const Task& task, Range items, const Worker& self) {
        try {
            if (!failed_.load(std::memory_order_relaxed)) {
                task(items, self);
            }
        } catch (...) {
            if (!failed_.exchange(true)) {
                error_ = std::current_exception();
            }
        }
    }

    CpuNode node_;
    int node_index_;
    int first_thread_;
    Buffer scratch_;
    ReadingList reading_list_;

    alignas(cache_line_bytes) std::atomic<int> jobs_announced_ = 0;
    std::atomic<bool> stopping_ = false;
    std::atomic<bool> resting_ = false;
    std::atomic<int> working_threads_ = INT_MAX;  ///< The later ones sleep through every job.
    std::atomic<bool> failed_ = false;
    std::exception_ptr error_;
    size_t phases_ = 0;
    alignas(cache_line_bytes) std::atomic<unsigned> door_ = 0;  ///< `door_open`, plus the threads inside
    std::array<Queue, max_phases> queues_{};
    std::vector<std::jthread> threads_;  ///< last, so that they are joined first
};

Workers::Workers(std::vector<CpuNode> nodes, WorkerOptions options)
    : nodes_(std::move(nodes)), options_(std::move(options)), shares_(nodes_.size()) {
    if (nodes_.empty() || nodes_.size() > max_nodes) {
        throw bad_input("there are {} nodes; the CPU backend takes 1 to {}", nodes_.size(), max_nodes);
    }
    for (const CpuNode& node : nodes_) {
        if (node.threads < 1) {
            throw bad_input("node {} has {} threads; expected at least 1", node.os_index, node.threads);
        }
        if (nodes_.front().bound) {
            os_indices_.push_back(node.os_index);
        }
    }
    for (const CpuNode& node : nodes_) {
        const int index = static_cast<int>(teams_.size());
        teams_.push_back(std::make_unique<Team>(node, index, threads_, memory_of(index)));
        if (!options_.lender) {
            teams_.back()->start_threads(options_.spin);
        }
        threads_ += node.threads;
    }
}

Workers::~Workers() = default;

std::span<const int> Workers::shared_memory() const {
    return os_indices_;
}

std::span<const int> Workers::memory_of(int node) const {
    return os_indices_.empty() ? shared_memory() : shared_memory().subspan(node, 1);
}

Range Workers::share_of(int node, int count) const {
    const int64_t before = teams_[node]->worker(0).index;
    return {static_cast<int>(count * before / threads_),
            static_cast<int>(count * (before + nodes_[node].threads) / threads_)};
}

void Workers::place(std::span<std::byte> memory, int node) {
    if (os_indices_.empty() || bind_memory(memory, os_indices_[node])) {
        return;
    }
    binding_was_refused_ = true;
    const size_t page_size = page_bytes();
    const auto touch = [&](Range pages, const Worker&) {
        for (int page = pages.begin; page < pages.end; ++page) {
            memory[page * page_size] = std::byte{};
        }
    };
    std::ranges::fill(shares_, Range());
    shares_[node].end = static_cast<int>(divide_up(memory.size(), page_size));
    const Phase phase = {shares_, touch};
    run({&phase, 1});
}

ReadingList& Workers::reading_list(int node) {
    return teams_[node]->reading_list();
}

void Workers::clear_reading_lists() {
    for (const auto& team : teams_) {
        team->reading_list().clear();
    }
}

void Workers::start_reading() {
    std::ranges::for_each(teams_, &Team::start_reading);
}

void Workers::rest() {
    std::ranges::for_each(teams_, &Team::rest);
}

void Workers::spare_cores(int count) {
    teams_.back()->spare_cores(count);
}

void Workers::pin_caller() const {
    pin(nodes_.front(), 0);
}

/// A lent thread may be anywhere. It starts with the work of the node that it is on, and then helps the others.
void Workers::work_for_all(int thread) {
    size_t home = 0;
    for (; thread >= nodes_[home].threads; ++home) {
        thread -= nodes_[home].threads;
    }
    Worker self = teams_[home]->worker(thread);
    unsigned os_node = 0;
    if (nodes_.size() > 1 && getcpu(nullptr, &os_node) == 0) {
        home = std::ranges::find(nodes_, static_cast<int>(os_node), &CpuNode::os_index) - nodes_.begin();
    }
    for (size_t step = 0; step < teams_.size(); ++step) {
        self.node = static_cast<int>((home + step) % teams_.size());
        teams_[self.node]->work(self);
    }
}

void Workers::work_on_lent_threads() {
    std::atomic<int> arrived = 0;
    options_.lender(threads_, [&] {
        if (const int thread = arrived++; thread < threads_) {
            work_for_all(thread);
        }
    });
    if (arrived == 0) {
        work_for_all(0);
    }
}

void Workers::run(std::span<const Phase> phases) {
    assert(phases.size() <= max_phases);
    for (const auto& team : teams_) {
        team->open(phases);
    }
    if (options_.lender) {
        work_on_lent_threads();
    } else {
        teams_.front()->work(teams_.front()->worker(0));
    }
    std::exception_ptr error;
    for (const auto& team : teams_) {
        if (const std::exception_ptr thrown = team->close()) {
            error = thrown;
        }
    }
    if (error) {
        std::rethrow_exception(error);
    }
}

void Workers::run(int items, int min_chunk, Task task) {
    if (items <= min_chunk || threads_ == 1) {
        task({0, items}, teams_.front()->worker(0));
        return;
    }
    for (int node = 0; node < std::ssize(nodes_); ++node) {
        shares_[node] = share_of(node, items);
    }
    const Phase phase = {shares_, task, min_chunk};
    run({&phase, 1});
}

}  // namespace moe::cpu
