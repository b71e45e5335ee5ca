#include <numeric>
#include <set>

#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

constexpr Workload workload = {.tokens = 40, .sequences = 2, .context = 4096, .experts = 512, .experts_used = 10};

TEST_CASE("memory starts zeroed, and copies and clears in order") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    const Buffer fresh = backend->allocate(6 * sizeof(float));
    const OnBackend<float> values(*backend, {1, 2, 3, 4, 5, 6});
    backend->copy(values.data(), fresh.get(), sizeof(float));
    backend->zero(values.data() + 4, sizeof(float));
    CHECK(values.read() == std::vector<float>{0, 2, 3, 4, 0, 6});
}

TEST_CASE("normalise works on whole rows and head by head") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(1);
    for (const auto& [tokens, width, heads] : {std::tuple{1, 3072, 1}, {5, 172, 1}, {3, 128, 6}, {37, 7, 3}}) {
        const auto input = random_floats(random, tokens * heads * width, 0.01F);
        const auto weights = random_floats(random, width);
        std::vector<double> expected;
        for (size_t start = 0; start < input.size(); start += width) {
            const double squares = std::inner_product(&input[start], &input[start] + width, &input[start], 0.0);
            for (int index = 0; index < width; ++index) {
                expected.push_back(input[start + index] * weights[index] / std::sqrt(squares / width + 1e-5));
            }
        }
        const OnBackend<float> values(*backend, input);
        const OnBackend<float> device_weights(*backend, weights);
        const auto output = poisoned(*backend, input.size());
        const Norm norm = {device_weights.data(), width, 1e-5F};
        backend->normalise(values.rows(heads * width), norm, output.rows(heads * width));
        backend->normalise(values.rows(heads * width), norm, values.rows(heads * width));
        CHECK(relative_error(output.read(), expected) < float_tolerance);
        CHECK(relative_error(values.read(), expected) < float_tolerance);
    }
}

TEST_CASE("add scales its addend, repeats a row of stride 0, and keeps within its columns") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(2);
    constexpr int tokens = 35;
    constexpr int width = 1003;
    const auto start = random_floats(random, tokens * (width + 2));
    const auto addend = random_floats(random, tokens * width);
    const OnBackend<float> target(*backend, start);
    const OnBackend<float> device_addend(*backend, addend);
    const Rows inner = target.rows(width + 2).columns(1, width);
    backend->add(inner, device_addend.rows(width), 0.25F);
    backend->add(inner, {device_addend.data(), tokens, width, 0}, 1);

    std::vector<double> expected(start.begin(), start.end());
    for (int token = 0; token < tokens; ++token) {
        for (int index = 0; index < width; ++index) {
            expected[token * (width + 2) + 1 + index] += 0.25 * addend[token * width + index] + addend[index];
        }
    }
    CHECK(relative_error(target.read(), expected) < float_tolerance);
}

TEST_CASE("gate applies each activation, value by value or to a whole row") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(3);
    constexpr int tokens = 19;
    constexpr int width = 1003;
    for (const Activation activation : {Activation::silu, Activation::sigmoid}) {
        for (const int gate_width : {width, 1}) {
            const auto input = random_floats(random, tokens * width);
            auto gates = random_floats(random, tokens * gate_width, 4);
            gates[0] = -200;  // beyond the range of exp
            gates[1] = 200;
            std::vector<double> expected;
            for (size_t index = 0; index < input.size(); ++index) {
                const double gate = gates[gate_width == 1 ? index / width : index];
                expected.push_back(input[index] * (activation == Activation::silu ? silu(gate) : sigmoid(gate)));
            }
            const OnBackend<float> values(*backend, input);
            const OnBackend<float> device_gates(*backend, gates);
            backend->gate(values.rows(width), device_gates.rows(gate_width), activation);
            CHECK(relative_error(values.read(), expected) < float_tolerance);
        }
    }
}

TEST_CASE("rotate turns half and adjacent pairs, and leaves the rest of a head") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(4);
    constexpr int heads = 3;
    for (const auto& [width, pairs, adjacent] :
         {std::tuple{256, 32, false}, {8, 4, true}, {70, 35, false}, {64, 9, true}}) {
        std::vector<int> lengths = {0, 4000};
        const TestBatch batch(*backend, lengths, {4, 3});
        std::vector<float> frequencies(pairs);
        for (int pair = 0; pair < pairs; ++pair) {
            frequencies[pair] = std::pow(1e4F, -static_cast<float>(pair) / pairs);
        }
        const auto input = random_floats(random, batch.size() * heads * width);
        std::vector<double> expected(input.begin(), input.end());
        for (int head = 0; head < batch.size() * heads; ++head) {
            for (int pair = 0; pair < pairs; ++pair) {
                const int position = batch.slots()[head / heads].position;
                const double angle = static_cast<float>(position) * frequencies[pair];
                const int first = head * width + (adjacent ? 2 * pair : pair);
                const int second = first + (adjacent ? 1 : pairs);
                expected[first] = 1.25 * (input[first] * std::cos(angle) - input[second] * std::sin(angle));
                expected[second] = 1.25 * (input[first] * std::sin(angle) + input[second] * std::cos(angle));
            }
        }
        const OnBackend<float> values(*backend, input);
        const OnBackend<float> device_frequencies(*backend, frequencies);
        backend->rotate(values.rows(heads * width), {width, pairs, adjacent, device_frequencies.data(), 1.25F},
                        batch.view());
        CHECK(relative_error(values.read(), expected) < float_tolerance);
    }
}

std::vector<Route> routes_for(Backend& backend, const std::vector<float>& logits, int experts, int used,
                              const Routing& routing = {}) {
    const OnBackend<float> device_logits(backend, logits);
    const OnBackend<Route> routes(backend, std::vector<Route>(logits.size() / experts * used));
    backend.route(device_logits.rows(experts), routing, routes.rows(used));
    return routes.read();
}

TEST_CASE("route picks the largest logits and weighs them by a softmax") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(5);
    for (const auto& [tokens, experts, used] : {std::tuple{1, 256, 8}, {33, 512, 10}, {4, 7, 7}, {2, 45, 1}}) {
        auto logits = random_floats(random, tokens * experts, 3, 100);
        logits[5] = logits[2] = 120;
        const auto routes = routes_for(*backend, logits, experts, used);
        for (int token = 0; token < tokens; ++token) {
            const float* row = &logits[token * experts];
            std::vector<int> order(experts);
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(), [&](int left, int right) { return row[left] > row[right]; });
            double sum = 0;
            for (int rank = 0; rank < used; ++rank) {
                sum += std::exp(static_cast<double>(row[order[rank]]));
            }
            for (int rank = 0; rank < used; ++rank) {
                const Route& route = routes[token * used + rank];
                REQUIRE(route.expert == order[rank]);
                REQUIRE(std::abs(route.weight - std::exp(static_cast<double>(row[order[rank]])) / sum) < 1e-6);
            }
        }
    }
}

TEST_CASE("a sigmoid router picks with its preferences, and weighs without them") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    constexpr int experts = 160;
    constexpr int used = 8;
    Random random(6);
    const auto selection_bias = random_floats(random, experts, 0.3F);
    const OnBackend<float> device_selection_bias(*backend, selection_bias);
    // The last logits are so low that their weights stay small.
    for (const auto& [normalised, mean] : {std::pair{true, 0.0F}, {false, 0.0F}, {true, -20.0F}}) {
        const auto logits = random_floats(random, experts, 1, mean);
        const auto weight_of = [&](int expert) { return 1 / (1 + std::exp(-double{logits[expert]})); };
        std::vector<int> order(experts);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, std::greater(),
                          [&](int expert) { return weight_of(expert) + selection_bias[expert]; });
        double sum = 0;
        for (int rank = 0; rank < used; ++rank) {
            sum += weight_of(order[rank]);
        }
        const auto routes = routes_for(*backend, logits, experts, used,
                                       {Routing::Kind::sigmoid, normalised, 2.5F, device_selection_bias.data()});
        for (int rank = 0; rank < used; ++rank) {
            const double expected = 2.5 * weight_of(order[rank]) / (normalised ? std::max(sum, 1.0 / 16384) : 1);
            REQUIRE(routes[rank].expert == order[rank]);
            REQUIRE(std::abs(routes[rank].weight / expected - 1) < 1e-5);
        }
    }
}

TEST_CASE("route gives distinct experts in range whatever the logits hold") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    for (const float odd : {NAN, INFINITY, -INFINITY}) {
        std::vector<float> logits(40, odd);
        logits[17] = 1;
        std::set<int> experts;
        for (const Route& route : routes_for(*backend, logits, 40, 6)) {
            experts.insert(route.expert);
        }
        CHECK(experts.size() == 6);
        CHECK(*experts.begin() >= 0);
        CHECK(*experts.rbegin() < 40);
    }
}

}  // namespace
}  // namespace moe::test
