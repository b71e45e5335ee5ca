// A wrong hint changes no result: it only spends RAM's bandwidth on lines that nobody reads.
#include <doctest/doctest.h>

#include <atomic>

#include "cpu/experts.h"

namespace moe::test {
namespace {

std::atomic<int> kept_hints;
std::atomic<int> broken_hints;

void see_product(const cpu::Product& product) {
    thread_local const std::byte* hint = nullptr;
    const Matrix& weights = product.weights;
    if (hint != nullptr) {
        const size_t skipped_bytes = packed_bytes(weights.type, product.first_panel * tile_rows, weights.columns);
        ++(hint == weights.tiles + skipped_bytes ? kept_hints : broken_hints);
    }
    hint = product.next_weights;
}

/// Runs one token through experts that lie in memory in the opposite order to their numbers.
void check_hints(const ExpertLayout& layout, int experts, int threads) {
    const std::vector<std::byte> weights(experts * layout.expert_bytes());
    std::vector<const std::byte*> slices;
    std::vector<Route> routes;
    for (int expert = 0; expert < experts; ++expert) {
        routes.push_back({expert, 1});
        for (int slice = 0; slice < layout.slices(); ++slice) {
            slices.push_back(&weights[(experts - 1 - expert) * layout.expert_bytes() + layout.slice_offset(slice)]);
        }
    }
    const std::vector<uint8_t> slice_nodes(slices.size());
    const std::vector<float> input(layout.hidden);
    std::vector<float> output(layout.hidden);

    cpu::Kernels watched = cpu::best_kernels();
    watched.multiply = see_product;
    cpu::Processor processor({{0, {}, threads}}, watched);
    cpu::ExpertRunner runner(processor, {.tokens = 1,
                                         .experts = experts,
                                         .experts_used = experts,
                                         .expert_hidden = layout.hidden,
                                         .expert_width = layout.width});
    kept_hints = broken_hints = 0;
    runner.run({layout, slices, slice_nodes}, dense_rows(input.data(), 1, layout.hidden),
               dense_rows(routes.data(), 1, experts), dense_rows(output.data(), 1, layout.hidden));

    CAPTURE(experts);
    CAPTURE(threads);
    CHECK(kept_hints >= experts);
    CHECK(broken_hints == 0);
}

TEST_CASE("the weights that a product names as next are those that its thread reads next") {
    for (const ExpertLayout& layout : {ExpertLayout{768, 512, WeightType::q4_k, WeightType::q5_k, WeightType::q6_k},
                                       {608, 256, WeightType::q8_0, WeightType::mxfp4, WeightType::q8_0}}) {
        for (const auto& [experts, threads] : {std::pair{1, 1}, {3, 1}, {8, 2}, {1, 7}, {2, 22}}) {
            check_hints(layout, experts, threads);
        }
    }
}

}  // namespace
}  // namespace moe::test
