// Times the expert engine alone, on experts of Qwen3.5-122B's shape that far outgrow the caches.
//
//   bench-engine [TYPE]     Q4_K by default
#include "libmoe/experts/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "cpu/backend.h"
#include "placement/node_layout.h"
#include "tests/support/numbers.h"

namespace moe {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

/// About what a GPU takes over the rest of a layer.
constexpr Microseconds gpu_pause{100};

class Bench {
public:
    Bench(cpu::Processor& processor, const ExpertLayout& layout, int experts)
        : layout_(layout),
          workers_(processor.workers),
          weights_(std::make_shared<HostExperts>(workers_, layout, experts, std::span<const int>())),
          backend_(cpu::open_backend(processor, {})),
          engine_(processor,
                  {.tokens = max_tokens,
                   .experts = experts,
                   .experts_used = std::min(experts, 8),
                   .expert_hidden = layout.hidden,
                   .expert_width = layout.width},
                  {{{.layout = layout, .experts = experts, .caller = backend_.get(), .weights = weights_}}}),
          order_(experts),
          input_(test::random_floats(random_, static_cast<size_t>(max_tokens) * layout.hidden)),
          output_(input_.size()) {
        std::iota(order_.begin(), order_.end(), 0);
        const std::vector<std::byte> slice = random_slice();
        for (int index = 0; index < experts * layout.slices(); ++index) {
            std::ranges::copy(slice, engine_.slice(0, index / layout.slices(), index % layout.slices()));
        }
        engine_.finish_loading();
    }

    /// The median time of submit and wait, for tokens that each visit `used` random experts.
    Microseconds time(int tokens, int used, Microseconds pause, int repetitions) {
        std::vector<Microseconds> times;
        while (std::ssize(times) < repetitions) {
            const std::vector<Route> routes = random_routes(tokens, used);
            for (const auto end = Clock::now() + pause; Clock::now() < end;) {
            }
            const auto start = Clock::now();
            run(tokens, routes);
            times.emplace_back(Clock::now() - start);
        }
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

    enum class Guesses { none, just_run, right, wrong };

    /// The time of one token's experts after a pause, in which this thread reads ahead as it does for a GPU.
    Microseconds time_after(Guesses guesses, int used, Microseconds pause) {
        const std::vector<Route> others = random_routes(1, used), routes = random_routes(1, used);
        if (guesses == Guesses::just_run) {
            run(1, routes);
        } else if (guesses != Guesses::none) {
            std::vector<int> experts;
            std::ranges::transform(guesses == Guesses::right ? routes : others, std::back_inserter(experts),
                                   &Route::expert);
            cpu::read_ahead(workers_, weights_->view(), experts);
        }
        const auto is_over = [end = Clock::now() + pause] { return Clock::now() > end; };
        const auto start = Clock::now() + pause;  // so that being late counts
        int calls = 0;                            // The clock is slower to read than a GPU's flag.
        workers_.reading_list(0).read([&] { return ++calls % 8 == 0 && is_over(); });
        while (!is_over()) {
        }
        run(1, routes);
        return Clock::now() - start;
    }

    static constexpr int max_tokens = 512;

private:
    void run(int tokens, const std::vector<Route>& routes) {
        engine_.submit(0, dense_rows(input_.data(), tokens, layout_.hidden),
                       dense_rows(routes.data(), tokens, static_cast<int>(routes.size()) / tokens),
                       dense_rows(output_.data(), tokens, layout_.hidden));
        engine_.wait();
    }

    std::vector<std::byte> random_slice() {
        std::vector<std::byte> bytes(layout_.slice_bytes(0));
        const ExpertSlice slice = layout_.slice_at(bytes.data(), 0);
        for (const Matrix& matrix : {slice.gate, slice.up, slice.down}) {
            pack(matrix.type, test::random_weights(random_, matrix.type, matrix.rows, matrix.columns, 0.02F).data(),
                 row_bytes(matrix.type, matrix.columns), matrix.rows, matrix.columns,
                 &bytes[matrix.tiles - bytes.data()]);
        }
        return bytes;
    }

    /// Experts take turns, so that none is still in a cache when it comes up again.
    std::vector<Route> random_routes(int tokens, int used) {
        std::vector<Route> routes;
        for (int token = 0; token < tokens; ++token) {
            if (next_ + used > order_.size() || tokens > 1) {
                std::shuffle(order_.begin(), order_.end(), random_);
                next_ = 0;
            }
            for (int rank = 0; rank < used; ++rank) {
                routes.push_back({order_[next_++], 0.1F});
            }
        }
        return routes;
    }

    test::Random random_;
    ExpertLayout layout_;
    cpu::Workers& workers_;
    std::shared_ptr<HostExperts> weights_;
    std::unique_ptr<Backend> backend_;
    ExpertEngine engine_;
    std::vector<int32_t> order_;
    size_t next_ = 0;
    std::vector<float> input_;
    std::vector<float> output_;
};

void time_fixed_cost(const std::vector<CpuNode>& nodes, const ExpertLayout& layout) {
    cpu::Kernels hollow = cpu::best_kernels();
    const auto time = [&](std::string_view omitted) {
        cpu::Processor processor(nodes, hollow);
        processor.workers.pin_caller();
        fmt::print("| one token, 1 expert, after a pause, without {} | {:.1f} | |\n", omitted,
                   Bench(processor, layout, 1).time(1, 1, gpu_pause, 5000).count());
    };
    hollow.multiply = [](const cpu::Product&) {};
    time("its matrix products");
    hollow.round_input = [](cpu::InputForm, const float*, int, std::byte*) {};
    hollow.gate = [](const float*, const float*, Activation, float, int, float*) {};
    time("rounding and activation too");
}

void time_products(const std::vector<CpuNode>& nodes, const ExpertLayout& layout) {
    cpu::Processor processor(nodes);
    processor.workers.pin_caller();
    Bench bench(processor, layout, 256);
    for (const int used : {8, 3, 2, 1}) {
        const double time = bench.time(1, used, used == 8 ? Microseconds() : gpu_pause, 2000 / used).count();
        fmt::print("| one token, {} of 256 experts{} | {:.0f} | {:.1f} GB/s |\n", used,
                   used == 8 ? "" : ", after a pause", time,
                   static_cast<double>(used * layout.expert_bytes()) / time / 1e3);
    }
    const double time = bench.time(Bench::max_tokens, 8, {}, 5).count();
    fmt::print("| {} tokens, 8 experts each | {:.0f} | {:.0f} G multiplies/s |\n", Bench::max_tokens, time,
               3.0 * layout.hidden * layout.width * Bench::max_tokens * 8 / time / 1e3);
}

/// The four cases take turns. The pause is as long as the experts take from RAM, so there is time to read them all.
void time_lookahead(const std::vector<CpuNode>& nodes, const ExpertLayout& layout) {
    cpu::Processor processor(nodes);
    processor.workers.pin_caller();
    Bench bench(processor, layout, 256);
    fmt::print(
        "\n| Experts | From RAM, µs | Just run | Rightly guessed | Wrongly | Recovered, % | Cost of wrong guesses, % "
        "|\n"
        "|---|---|---|---|---|---|---|\n");
    for (const int used : {1, 2, 3}) {
        const Microseconds pause = bench.time(1, used, gpu_pause, 100);
        std::array<std::vector<double>, 4> times;
        for (size_t turn = 0; turn < 4000; ++turn) {
            times[turn % 4].push_back(bench.time_after(static_cast<Bench::Guesses>(turn % 4), used, pause).count());
        }
        std::array<double, 4> medians = {};
        std::ranges::transform(times, medians.begin(), [](std::vector<double>& each) {
            std::ranges::sort(each);
            return each[each.size() / 2];
        });
        const auto [from_ram, just_run, right, wrong] = medians;
        fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} | {:.0f} | {:.0f} | {:.1f} |\n", used, from_ram, just_run, right,
                   wrong, 100 * (from_ram - right) / (from_ram - just_run), 100 * (wrong / from_ram - 1));
    }
}

void run(WeightType type) {
    const std::vector<CpuNode> nodes = choose_threads(this_machine());
    const ExpertLayout layout = {3072, 1024, type, type, type};
    fmt::print("| Work | Time, µs | Rate |\n|---|---|---|\n");
    time_fixed_cost(nodes, layout);
    time_products(nodes, layout);
    time_lookahead(nodes, layout);
}

}  // namespace
}  // namespace moe

int main(int argc, char** argv) try {
    const std::string_view name = argc > 1 ? argv[1] : "Q4_K";
    for (const moe::WeightType type : moe::test::all_weight_types()) {
        if (info_of(type).name == name) {
            moe::run(type);
            return 0;
        }
    }
    fmt::print(stderr, "the type is {}; expected one of {}\n", name, moe::weight_type_names());
    return 2;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
