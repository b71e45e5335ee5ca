#include "cpu/workers.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <stdexcept>
#include <thread>

namespace moe::cpu {
namespace {

const std::vector<CpuNode> two_nodes = {{0, {}, 3}, {0, {}, 2}};

TEST_CASE("every item runs once, on its own node, after all of that node's earlier phase") {
    Workers workers(two_nodes);
    std::mt19937 random(1);
    for (int round = 0; round < 300; ++round) {
        const int split = static_cast<int>(random() % 40);
        const int total = split + static_cast<int>(random() % 40);
        const Range items[] = {{0, split}, {split, total}};
        std::vector<int> first_runs(total);
        std::vector<int> second_runs(total);
        std::atomic<int> faults = 0;
        const auto first = [&](Range range, const Worker& worker) {
            faults += range.begin < items[worker.node].begin || range.end > items[worker.node].end ? 1 : 0;
            std::for_each_n(first_runs.begin() + range.begin, range.size(), [](int& runs) { ++runs; });
        };
        const auto second = [&](Range range, const Worker& worker) {
            const Range own = items[worker.node];
            faults += static_cast<int>(std::count(first_runs.begin() + own.begin, first_runs.begin() + own.end, 0));
            faults += range.size() > 3 ? 1 : 0;
            std::for_each_n(second_runs.begin() + range.begin, range.size(), [](int& runs) { ++runs; });
        };
        const Phase phases[] = {{items, first}, {items, second, 1, 3}};
        workers.run(phases);
        REQUIRE(faults == 0);
        REQUIRE(first_runs == std::vector(total, 1));
        REQUIRE(second_runs == std::vector(total, 1));
    }
}

TEST_CASE("a thread whose core is spared takes no work, until it gets the core back") {
    Workers workers({{0, {}, 3}});
    const auto last_thread_works = [&](std::chrono::microseconds item_time) {
        std::atomic<bool> has_worked = false;
        workers.run(30, 1, [&](Range, const Worker& worker) {
            if (worker.index == 2) {
                has_worked = true;
            }
            std::this_thread::sleep_for(item_time);
        });
        workers.rest();
        return has_worked.load();
    };
    workers.spare_cores(1);
    int jobs_joined = 0;
    for (int job = 0; job < 50; ++job) {
        jobs_joined += last_thread_works(std::chrono::microseconds(200)) ? 1 : 0;
    }
    CHECK(jobs_joined <= 1);  // It may have been waiting for a job already.
    workers.spare_cores(0);
    while (!last_thread_works(std::chrono::microseconds(200))) {
    }
}

TEST_CASE("an exception reaches the caller, and the workers go on, even after sleeping") {
    Workers workers(two_nodes);
    const auto fail_last = [](Range items, const Worker&) {
        if (items.end == 100) {
            throw std::runtime_error("the last item");
        }
    };
    CHECK_THROWS_WITH(workers.run(100, 1, fail_last), "the last item");
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    std::atomic<int> done = 0;
    workers.run(100, 1, [&](Range items, const Worker&) { done += items.size(); });
    CHECK(done == 100);
}

TEST_CASE("a node needs a thread") {
    CHECK_THROWS(Workers({}));
    CHECK_THROWS(Workers({{0, {}, 0}}));
}

}  // namespace
}  // namespace moe::cpu
