#include "libmoe/serving/turns.h"

#include <doctest/doctest.h>

#include <atomic>
#include <thread>

namespace moe::test {
namespace {

using Need = Turns::Need;

TEST_CASE("parties that conflict never work at once, and each gets its turns") {
    constexpr Need needs[] = {Need::all_cores, Need::all_cores, Need::one_core, Need::one_core, Need::machine};
    constexpr int pieces = 60;
    Turns turns;
    std::atomic<int> at_work[3] = {};
    std::atomic<int> overlaps = 0;
    std::atomic<int> finished = 0;
    const auto working = [&](Need need) -> std::atomic<int>& { return at_work[static_cast<int>(need)]; };
    std::vector<std::jthread> threads;
    for (const Need need : needs) {
        // None stops before all have done their pieces, so one that starved would hang the test.
        threads.emplace_back([&, need] {
            Turns::Party party(turns, need);
            for (int done = 0; finished < std::ssize(needs); finished += ++done == pieces ? 1 : 0) {
                party.take();
                ++working(need);
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
                const bool is_shared = working(Need::all_cores) + working(Need::one_core) > 0;
                overlaps += working(Need::all_cores) > 1 || (working(Need::machine) > 0 && is_shared) ? 1 : 0;
                --working(need);
                if (done % 25 == 24) {
                    party.leave();
                }
            }
        });
    }
    threads.clear();
    CHECK(overlaps == 0);
}

TEST_CASE("a model on a GPU runs beside one on the CPU, which leaves it a core") {
    Turns turns;
    int rests = 0;
    Turns::Party on_cpu(turns, Need::all_cores, [&] { ++rests; });
    Turns::Party on_gpu(turns, Need::one_core);
    CHECK(on_cpu.take() == 0);
    CHECK(on_gpu.take() == 0);
    CHECK(on_cpu.take() == 1);
    on_gpu.leave();
    CHECK(on_cpu.take() == 0);
    CHECK(rests == 0);
    on_cpu.leave();
    CHECK(rests == 1);
}

}  // namespace
}  // namespace moe::test
