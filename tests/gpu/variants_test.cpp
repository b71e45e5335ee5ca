// Each fused operation against its parts, which the suite of operations compares with references in double precision.
#include "core/accelerator.h"
#include "libmoe/hardware/step_trials.h"
#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

using selftest::Samples;

/// Where a product rounds its input, the last bit of a float can tip a code.
constexpr double tipped_code_tolerance = 2e-3;

template <class T>
T one_of(Random& random, std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
}

/// A model of one layer with ragged sizes. A model of floats shows small faults that rounding would hide.
ModelShapes random_shapes(Random& random, bool is_quantised) {
    const auto flip = [&] { return random() % 2 == 0; };
    const std::vector<WeightType> all_types = all_weight_types();
    const auto type_for = [&](int columns) {
        const WeightType type = is_quantised ? all_types[random() % all_types.size()] : WeightType::f32;
        return columns % info_of(type).block_values == 0 ? type
               : columns % 32 == 0                       ? WeightType::q5_1
                                                         : WeightType::f16;
    };
    const auto cache_type = [&] {
        return is_quantised ? one_of(random, {CacheType::f16, CacheType::q8_0, CacheType::q5_1, CacheType::q4_0})
                            : CacheType::f16;
    };
    const int hidden = is_quantised ? one_of(random, {256, 512, 96}) : one_of(random, {40, 100, 300, 4200});
    const auto layout = [&](int width) {
        return ExpertLayout{hidden, width, type_for(hidden), type_for(hidden), type_for(width)};
    };
    ModelShapes shapes = {hidden, 1, 300};
    std::vector<MatrixShape> matrices(1 + random() % 8);
    std::ranges::generate(matrices, [&] { return MatrixShape{type_for(hidden), 1 + static_cast<int>(random() % 40)}; });
    shapes.products[matrices] = 1;

    const int cache_heads = one_of(random, {1, 2, 3});
    const int query_heads = cache_heads * one_of(random, {1, 4, 17});
    const int width = one_of(random, {8, 64, 72, 128, 256});
    shapes.attention[{query_heads, cache_heads, width, type_for(query_heads * width), cache_type(), cache_type(),
                      one_of(random, {0, 2, width / 2}), flip(), flip(), flip(), flip(), flip(), flip(),
                      one_of(random, {0, 0, 1, 70})}] = 1;

    const int key_heads = one_of(random, {1, 2});
    const int value_heads = key_heads * one_of(random, {1, 2, 5});
    const int delta_width = one_of(random, {16, 48, 64, 128});
    shapes.delta[{key_heads, value_heads, delta_width, one_of(random, {2, 3, 4, 5}), flip(),
                  type_for(value_heads * delta_width)}] = 1;

    const int used = one_of(random, {1, 2, 5});
    shapes.routers[{one_of(random, {5, 16, 70, 300}), used, flip() ? Routing::Kind::softmax : Routing::Kind::sigmoid,
                    flip(), flip()}] = 1;

    FeedForwardShape block = {layout(one_of(random, {24, 256, 288})), used, layout(one_of(random, {8, 256, 544}))};
    block.routed.biased = flip();
    block.routed.activation = one_of(random, {Activation::silu, Activation::clamped_silu, Activation::gelu});
    if (const unsigned parts = random() % 4; parts < 2) {
        (parts == 0 ? block.routed : block.dense) = {};
    }
    shapes.feed_forward[block] = 1;
    return shapes;
}

std::vector<std::vector<float>> outputs_of(Accelerator& gpu, const selftest::StepTrial& trial, int tokens,
                                           bool is_first) {
    VariantChoice choice = plainest_variants(gpu);
    choice[trial.operation] = is_first ? 0 : choice[trial.operation];
    gpu.use_variants(choice);
    Samples samples(gpu);
    const selftest::PreparedStep step = trial.prepare(samples, tokens);
    step.queue();
    std::vector<std::vector<float>> outputs;
    outputs.reserve(step.outputs.size());
    for (const auto& output : step.outputs) {
        outputs.push_back(output.read());
    }
    return outputs;
}

TEST_CASE("the first variant of each operation gives what the last does, for seeded random shapes") {
    for (uint32_t seed = 0; seed < 40; ++seed) {
        Random random(seed);
        const bool is_quantised = seed % 2 == 1;
        const ModelShapes shapes = random_shapes(random, is_quantised);
        const auto backend = open_backend(selftest::step_trial_workload(shapes));
        if (!backend) {
            return;
        }
        for (const selftest::StepTrial& trial : selftest::list_step_trials(shapes)) {
            const int tokens = trial.checked_tokens[seed / 2 % trial.checked_tokens.size()];
            const auto actual = outputs_of(*backend->accelerator(), trial, tokens, true);
            const auto expected = outputs_of(*backend->accelerator(), trial, tokens, false);
            const bool through_halves = trial.operation == Operation::attention ||
                                        trial.operation == Operation::prompt_attention ||
                                        trial.operation == Operation::prompt_delta;
            // Only one of the variants rounds a prompt's input. The suite of operations judges each finely.
            const bool rounds_apart = trial.is_of_prompt() && is_quantised && !through_halves;
            const bool tips_halves = trial.operation == Operation::attention_block;  // as it stores them
            INFO("seed ", seed, ": ", name_of(trial.operation), " of ", trial.shape);
            REQUIRE(!expected.empty());
            for (size_t index = 0; index < expected.size(); ++index) {
                CHECK(selftest::relative_error(actual[index], expected[index]) < (through_halves ? 1e-3
                                                                                  : rounds_apart
                                                                                      ? trial.variant_tolerance
                                                                                  : is_quantised ? tipped_code_tolerance
                                                                                  : tips_halves  ? 1e-4
                                                                                                 : float_tolerance));
            }
        }
    }
}

TEST_CASE("a DeltaNet block carries its state through runs of several tokens") {
    constexpr int key_heads = 2, heads = 4, width = 32, taps = 4, sequences = 3;
    constexpr int channels = (2 * key_heads + heads) * width;
    const auto backend = open_backend({.tokens = 8, .sequences = sequences, .matrix_columns = heads * width});
    if (!backend) {
        return;
    }
    const auto outputs = [&](bool is_fused) {
        Samples samples(*backend);
        const Rows history = samples.rows(sequences, (taps - 1) * channels);
        const Rows state = samples.rows(sequences, heads * width * width);
        const Matrix weights = samples.matrix(WeightType::f32, 20, heads * width);
        std::vector<int> lengths(sequences);
        std::vector<float> all;
        for (const auto& counts : {std::vector{8, 0, 0}, {2, 5, 1}, {1, 1, 1}, {0, 2, 3}}) {
            const TestBatch batch(*backend, lengths, counts);
            const auto rows = [&](int columns) { return samples.rows(batch.size(), columns); };
            const Rows input = rows(channels);
            const Rows convolved = rows(channels);
            const DeltaBlock block = {
                {input, samples.rows(taps, channels).data, taps, history.data, convolved},
                {convolved, rows(heads), rows(heads), samples.rows(1, heads, -1).data, rows(heads).data, key_heads,
                 heads, width, false, 1e-6F, state.data, input.columns(0, heads * width)},
                {rows(width).data, width, 1e-6F},
                rows(heads * width),
                {weights, rows(weights.rows)}};
            is_fused ? backend->run_delta_block(block, batch.view())
                     : backend->Backend::run_delta_block(block, batch.view());
            std::ranges::copy(samples.read(block.output.output), std::back_inserter(all));
        }
        return std::vector{all, samples.read(history), samples.read(state)};
    };
    const auto actual = outputs(true);
    for (size_t index = 0; const std::vector<float>& expected : outputs(false)) {
        CHECK(selftest::relative_error(actual[index++], expected) < float_tolerance);
    }
}

TEST_CASE("a router breaks ties towards the lower expert, survives NaN, and fills its mailbox") {
    constexpr int experts = 40, used = 4, hidden = 8;
    const auto backend = open_backend({.tokens = 2, .experts = experts, .experts_used = used, .expert_hidden = hidden});
    if (!backend) {
        return;
    }
    Samples samples(*backend);
    std::vector<float> values(2 * hidden);
    values.back() = NAN;
    std::vector<float> bias(experts);
    bias[30] = 1;
    const Buffer pinned = backend->accelerator()->allocate_pinned(1024);
    const Mailbox mailbox = {reinterpret_cast<float*>(pinned.get()), reinterpret_cast<Route*>(pinned.get() + 512)};
    const RowsOf<Route> routes = dense_rows(samples.zeros<Route>(2 * used), 2, used);
    backend->run_router({dense_rows(samples.copy_of(values), 2, hidden)},
                        {{samples.matrix(WeightType::f32, experts, hidden), samples.rows(2, experts)},
                         samples.copy_of(bias),
                         {},
                         routes,
                         {},
                         mailbox});
    constexpr int expected[] = {30, 0, 1, 2, 0, 1, 2, 3};
    for (int index = 0; const Route& route : samples.read(routes)) {
        CHECK(route.expert == expected[index]);
        CHECK(mailbox.routes[index++].expert == route.expert);
    }
    CHECK(mailbox.routes[0].weight == doctest::Approx(std::exp(1.0) / (std::exp(1.0) + 3)));
    CHECK(mailbox.input[2 * hidden - 2] == 0);
    CHECK(std::isnan(mailbox.input[2 * hidden - 1]));
}

TEST_CASE("a router's guess is what the next router chooses for the same residual, if the host wants one") {
    constexpr int experts = 40, used = 4, hidden = 300, tokens = 3;
    const auto backend =
        open_backend({.tokens = tokens, .experts = experts, .experts_used = used, .expert_hidden = hidden});
    if (!backend) {
        return;
    }
    Samples samples(*backend);
    const Rows residual = samples.rows(tokens, hidden);
    const auto router_with = [&](const Norm& norm) {
        const Rows input = samples.spoilt_rows(tokens, hidden);
        backend->normalise(residual, norm, input);
        return std::pair(input,
                         Router{{samples.matrix(WeightType::f32, experts, hidden), samples.rows(tokens, experts)},
                                samples.rows(1, experts).data,
                                {Routing::Kind::sigmoid, true, 1, samples.rows(1, experts).data},
                                dense_rows(samples.zeros<Route>(tokens * used), tokens, used)});
    };
    const Norm own_norm = {samples.rows(1, hidden).data, hidden, 1e-6F},
               next_norm = {samples.rows(1, hidden).data, hidden, 1e-6F};
    auto [input, router] = router_with(own_norm);
    const auto [next_input, next] = router_with(next_norm);
    backend->run_router({next_input}, next);
    backend->run_router({input}, router);
    const std::vector<Route> routes = samples.read(router.routes), expected = samples.read(next.routes);

    const Buffer pinned = backend->accelerator()->allocate_pinned(1024);
    auto* wanted = reinterpret_cast<uint32_t*>(pinned.get() + 512);
    const std::span guesses(reinterpret_cast<Route*>(pinned.get()), tokens * used);
    router.mailbox = {.guesses = guesses.data(), .wants_guesses = wanted};
    router.guess = {next.logits.weights.tiles, next.bias, next.routing.selection_bias, own_norm.weights,
                    next_norm.weights};
    for (const uint32_t is_wanted : {0, 1, 1}) {
        *wanted = is_wanted;
        std::ranges::fill(guesses, Route{-1, 0});
        backend->run_router({input}, router);
        CHECK(std::ranges::equal(samples.read(router.routes), routes, {}, &Route::expert, &Route::expert));
        CHECK(std::ranges::equal(guesses, expected, {}, &Route::expert, &Route::expert) == (is_wanted != 0));
    }
}

}  // namespace
}  // namespace moe::test
