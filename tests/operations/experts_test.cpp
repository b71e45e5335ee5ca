#include "tests/operations/expert_reference.h"

namespace moe::test {
namespace {

constexpr int expert_count = 5;
constexpr int experts_used = 3;
constexpr int absent_expert = 2;

void check_experts(const ExpertLayout& layout) {
    const auto backend = open_backend({.tokens = 36,
                                       .matrix_columns = std::max(layout.hidden, layout.width),
                                       .experts = expert_count,
                                       .experts_used = experts_used,
                                       .expert_hidden = layout.hidden,
                                       .expert_width = layout.width});
    if (!backend) {
        return;
    }
    Random random(1);
    const ReferenceExperts experts(random, layout, expert_count);
    std::vector<OnBackend<std::byte>> storage;
    std::vector<const std::byte*> table;
    for (int expert = 0; expert < expert_count; ++expert) {
        storage.emplace_back(*backend, packed_expert(experts, expert));
        table.push_back(expert == absent_expert ? nullptr : storage.back().data());
    }
    const OnBackend<const std::byte*> device_table(*backend, table);

    // Whatever the batch, the arithmetic is that of one token.
    for (const auto& sizes : {std::vector{1, 1, 1, 4}, {35}}) {
        std::vector<double> errors;
        for (const int tokens : sizes) {
            const auto input = random_floats(random, tokens * layout.hidden);
            const auto routes = experts.random_routes(random, tokens, experts_used);
            const OnBackend<float> device_input(*backend, input);
            const OnBackend<Route> device_routes(*backend, routes);
            const auto device_output = poisoned(*backend, input.size());
            backend->run_experts({layout, device_table.data(), table}, device_input.rows(layout.hidden),
                                 device_routes.rows(experts_used), device_output.rows(layout.hidden));
            const std::vector<float> output = device_output.read();
            for (int token = 0; token < tokens; ++token) {
                std::vector<Route> resident;
                std::copy_if(&routes[token * experts_used], &routes[token * experts_used] + experts_used,
                             std::back_inserter(resident), [](Route route) { return route.expert != absent_expert; });
                const auto expected =
                    experts.output(std::span(input).subspan(token * layout.hidden, layout.hidden), resident,
                                   [&](WeightType type) { return arithmetic_for(type, 1).rounding; });
                errors.push_back(
                    relative_error(std::span(output).subspan(token * layout.hidden, layout.hidden), expected));
            }
        }
        const std::string type(info_of(layout.down_type).name);
        INFO("down ", type, ", ", layout.hidden, " x ", layout.width, ", ", sizes.back(), " tokens");
        check_expert_errors(errors, std::max(arithmetic_for(layout.gate_type, 1).tolerance(),
                                             arithmetic_for(layout.down_type, 1).tolerance()));
    }
}

TEST_CASE("run_experts agrees with the reference for every type") {
    for (const WeightType type : all_weight_types()) {
        const int block = info_of(type).block_values;
        check_experts({round_up(43, block), round_up(300, block), type, type, type});
    }
}

TEST_CASE("run_experts adds biases, and clamps") {
    for (const auto& [type, hidden, width] :
         {std::tuple{WeightType::f32, 43, 300}, {WeightType::f32, 20, 9}, {WeightType::mxfp4, 96, 544}}) {
        check_experts({hidden, width, type, type, type, Activation::clamped_silu, true});
    }
}

TEST_CASE("run_experts takes GELU") {
    for (const WeightType type : {WeightType::f32, WeightType::q4_k}) {
        check_experts({256, 256, type, type, type, Activation::gelu});
    }
}

TEST_CASE("run_experts takes a different type for each matrix") {
    check_experts({256, 256, WeightType::q4_k, WeightType::q4_k, WeightType::q6_k});
    check_experts({256, 96, WeightType::q5_k, WeightType::q8_0, WeightType::q8_0});
    check_experts({256, 40, WeightType::f16, WeightType::q4_k, WeightType::f32});
}

}  // namespace
}  // namespace moe::test
