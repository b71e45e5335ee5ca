#include "libmoe/experts/lookahead.h"

#include <doctest/doctest.h>

namespace moe::test {
namespace {

/// One layer of eight experts, of which a GPU has the third. The times of its calls are made up.
struct LookaheadRig {
    LookaheadRig() {
        experts.on_gpu = on_gpu;
        options.read_ahead = [this](std::span<const int> listed) { read.assign(listed.begin(), listed.end()); };
    }

    /// The share of the calls that were read ahead.
    double run_steps(int steps, double seconds_if_read) {
        constexpr int layers = 40;
        const Route routes[] = {{0, 1}, {1, 1}};
        int reads = 0;
        for (int step = 0; step < steps; ++step) {
            const bool guesses = lookahead.wants_guesses();
            for (int layer = 0; layer < layers && guesses; ++layer) {
                read.clear();
                lookahead.expect(layer, experts, 8, dense_rows(routes, 1, 2));
                reads += read.empty() ? 0 : 1;
                lookahead.learn(layer, experts, dense_rows(routes, 1, 2), read.empty() ? 1 : seconds_if_read, counts);
            }
        }
        return static_cast<double>(reads) / steps / layers;
    }

    cpu::Workers workers{{CpuNode()}};
    HostExperts weights{workers, {32, 32}, 8, {}};
    cpu::SlicedExperts experts = weights.view();
    const std::byte* on_gpu[9] = {nullptr, nullptr, weights.slice(2, 0)};
    EngineOptions options;
    Lookahead lookahead{workers, options, {.experts = 8, .experts_used = 3}};
    std::vector<int> read;
    ExpertCounts counts;
};

TEST_CASE_FIXTURE(LookaheadRig,
                  "guessed misses are read once each, the likeliest first, and right guesses are counted") {
    options.lookahead = EngineOptions::Lookahead::always;
    const Route guesses[] = {{5, 0}, {2, 0}, {1, 0}, {7, 0}, {5, 0}, {99, 0}};
    lookahead.expect(3, experts, 8, dense_rows(guesses, 2, 3));
    CHECK(read == std::vector{5, 7, 1});
    const Route routes[] = {{2, 0}, {7, 0}, {5, 0}, {0, 0}, {1, 0}, {7, 0}};
    lookahead.learn(3, experts, dense_rows(routes, 2, 3), 1, counts);
    lookahead.learn(4, experts, dense_rows(routes, 2, 3), 1, counts);
    CHECK(counts.guessed_visits == 6);
    CHECK(counts.right_guesses == 3);
}

TEST_CASE_FIXTURE(LookaheadRig, "lookahead turns itself off while it does not pay, and on again when it does") {
    run_steps(20, 0.8);
    CHECK(run_steps(100, 0.8) > 0.95);
    run_steps(20, 1.01);
    CHECK(run_steps(160, 1.01) < 0.05);
    run_steps(40, 0.8);
    CHECK(run_steps(100, 0.8) > 0.95);
}

TEST_CASE("a reading list is read once, within half of the caches, and not after it is cleared") {
    const std::vector<std::byte> memory(mebibyte);
    cpu::ReadingList list(mebibyte);
    const auto kibibytes_read = [&] {
        int looks = 0;  // A reader looks up once for each KiB.
        list.read([&] { return ++looks < 0; });
        return looks;
    };
    list.add(std::span(memory).first(100 * kibibyte));
    list.add(memory);
    CHECK(kibibytes_read() == 0);
    CHECK(list.publish());
    CHECK(kibibytes_read() == 512);
    CHECK(kibibytes_read() == 0);
    CHECK(list.publish());
    list.clear();
    CHECK(kibibytes_read() == 0);
    CHECK_FALSE(list.publish());
}

}  // namespace
}  // namespace moe::test
