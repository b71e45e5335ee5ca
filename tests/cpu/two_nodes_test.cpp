// One expert on two sockets of 22 cores: who multiplies what, and who writes where.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "cpu/experts.h"
#include "tests/cpu/write_hooks.h"

namespace moe::test {
namespace {

constexpr int node_threads = 22;
constexpr ExpertLayout layout = {2048, 512, WeightType::q4_k, WeightType::q4_k, WeightType::q4_k};

struct Writes {
    std::set<uintptr_t> lines;
    std::set<uintptr_t> counters;
};

/// A thread's, from its first product to its last: that is all of both phases, and none of its waking and sleeping.
struct Deeds {
    std::array<int, 2> multiplies = {};  ///< in each phase
    Writes since_last_product;
};

std::array<Writes, 2> nodes;
std::mutex mutex;
std::condition_variable arrival;
std::map<std::thread::id, Deeds> threads;
const std::byte* second_slice = nullptr;

void note_write(const volatile void* address, size_t size_bytes, bool is_atomic) {
    const auto first = reinterpret_cast<uintptr_t>(address);
    Writes& writes = threads[std::this_thread::get_id()].since_last_product;
    for (uintptr_t line = first / cpu::cache_line_bytes; line * cpu::cache_line_bytes < first + size_bytes; ++line) {
        writes.lines.insert(line);
    }
    if (is_atomic) {
        writes.counters.insert(first);
    }
}

void see_write(const volatile void* address, size_t size_bytes, bool is_atomic = false) {
    const std::lock_guard lock(mutex);
    note_write(address, size_bytes, is_atomic);
}

/// Holds each thread at its first product of a phase until all have come, as if each had a core.
void see_product(const cpu::Product& product) {
    static bool has_given_up = false;
    const int phase = product.weights.rows == layout.hidden ? 1 : 0;
    const int rows = (product.end_panel - product.first_panel) * tile_rows;
    std::unique_lock lock(mutex);
    Deeds& deeds = threads[std::this_thread::get_id()];
    if (deeds.multiplies[0] == 0) {
        deeds.since_last_product = {};
    }
    note_write(product.outputs[0] + product.first_panel * tile_rows, rows * sizeof(float), false);
    Writes& node = nodes[product.weights.tiles >= second_slice ? 1 : 0];
    node.lines.merge(deeds.since_last_product.lines);
    node.counters.merge(deeds.since_last_product.counters);
    deeds.multiplies[phase] += rows * product.weights.columns;
    arrival.notify_all();
    has_given_up |= !arrival.wait_for(lock, std::chrono::seconds(60), [&] {
        const auto has_come = [&](const auto& entry) { return entry.second.multiplies[phase] > 0; };
        return has_given_up || std::ranges::count_if(threads, has_come) == 2 * node_threads;
    });
}

void run_one_token() {
    cpu::Kernels watched = cpu::best_kernels();
    watched.multiply = see_product;
    watched.add = [](float* target, const float*, float, int count) { see_write(target, count * sizeof(float)); };
    watched.gate = [](const float*, const float*, Activation, float, int count, float* output) {
        see_write(output, count * sizeof(float));
    };
    watched.round_input = [](cpu::InputForm form, const float*, int count, std::byte* blocks) {
        see_write(blocks, cpu::input_bytes(form, count));
    };
    const std::vector<std::byte> weights(layout.expert_bytes());
    const std::array slices = {weights.data(), second_slice = &weights[layout.slice_offset(1)]};
    const std::array<uint8_t, 2> slice_nodes = {0, 1};
    const std::vector<float> input(layout.hidden);
    std::vector<float> output(layout.hidden);
    const Route route = {0, 1};

    cpu::Processor processor({{0, {}, node_threads}, {0, {}, node_threads}}, watched);
    cpu::ExpertRunner runner(
        processor,
        {.tokens = 1, .experts = 1, .experts_used = 1, .expert_hidden = layout.hidden, .expert_width = layout.width});
    runner.run({layout, slices, slice_nodes}, dense_rows(input.data(), 1, layout.hidden), dense_rows(&route, 1, 1),
               dense_rows(output.data(), 1, layout.hidden));
}

TEST_CASE("one expert 512 wide is spread evenly over 44 threads on two nodes, which write no line in common") {
    on_write = see_write;
    run_one_token();
    on_write = nullptr;

    CHECK(threads.size() == 2 * node_threads);
    const double fair_share = layout.hidden * layout.width / (2.0 * node_threads);
    for (const auto& [thread, deeds] : threads) {
        CHECK(deeds.multiplies[0] < 1.05 * 2 * fair_share);
        CHECK(deeds.multiplies[1] < 1.05 * fair_share);
    }
    for (const Writes& node : nodes) {
        CHECK(node.counters.size() >= 3);  // The slice's, and those of two queues.
    }
    CHECK(std::ranges::none_of(nodes[0].lines, [](uintptr_t line) { return nodes[1].lines.contains(line); }));
}

}  // namespace
}  // namespace moe::test
