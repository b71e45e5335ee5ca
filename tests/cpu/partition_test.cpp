// How the routed experts are shared out on machines with many more cores than this one may have.
#include "cpu/experts.h"
#include "tests/operations/expert_reference.h"

namespace moe::test {
namespace {

/// Experts in memory, and a runner for them.
class Rig {
public:
    Rig(const ExpertLayout& layout, int count, const std::vector<CpuNode>& nodes)
        : experts_(random_, layout, count),
          processor_(nodes),
          runner_(processor_, {.tokens = 70,
                               .experts = count,
                               .experts_used = count,
                               .expert_hidden = layout.hidden,
                               .expert_width = layout.width}) {
        for (int expert = 0; expert < count; ++expert) {
            const std::vector<std::byte>& bytes = storage_.emplace_back(packed_expert(experts_, expert));
            for (int slice = 0; slice < layout.slices(); ++slice) {
                slice_nodes_.push_back(slices_.size() % nodes.size());
                slices_.push_back(&bytes[layout.slice_offset(slice)]);
            }
        }
    }

    /// The error of each token. A second run, which reads the weights in two streams, must give the same bits.
    std::vector<double> run(int tokens, int used) {
        const int hidden = experts_.layout.hidden;
        const std::vector<float> input = random_floats(random_, static_cast<size_t>(tokens) * hidden);
        const std::vector<Route> routes = experts_.random_routes(random_, tokens, used);
        const auto compute = [&](const cpu::Prefetching& prefetching) {
            processor_.prefetching = prefetching;
            std::vector<float> output(input.size(), NAN);
            runner_.run({experts_.layout, slices_, slice_nodes_}, dense_rows(input.data(), tokens, hidden),
                        dense_rows(routes.data(), tokens, used), dense_rows(output.data(), tokens, hidden));
            return output;
        };
        const std::vector<float> output = compute({});
        CHECK(compute({.lead_bytes = 1, .two_streams = true}) == output);
        std::vector<double> errors;
        for (int token = 0; token < tokens; ++token) {
            const auto expected = experts_.output(std::span(input).subspan(token * hidden, hidden),
                                                  std::span(routes).subspan(token * used, used),
                                                  [](WeightType type) { return arithmetic_for(type, 1).rounding; });
            errors.push_back(relative_error(std::span(output).subspan(token * hidden, hidden), expected));
        }
        return errors;
    }

private:
    Random random_;
    ReferenceExperts experts_;
    cpu::Processor processor_;
    cpu::ExpertRunner runner_;
    std::vector<std::vector<std::byte>> storage_;
    std::vector<const std::byte*> slices_;
    std::vector<uint8_t> slice_nodes_;
};

TEST_CASE("experts are right, and repeat exactly, wherever the threads' stretches end") {
    for (const ExpertLayout& layout : {ExpertLayout{768, 512, WeightType::q4_k, WeightType::q5_k, WeightType::q6_k},
                                       {608, 288, WeightType::q8_0, WeightType::f16, WeightType::q8_0},
                                       {512, 288, WeightType::iq3_xxs, WeightType::q3_k, WeightType::mxfp4},
                                       {530, 275, WeightType::f32, WeightType::f32, WeightType::f32}}) {
        for (const std::vector<CpuNode>& nodes :
             {std::vector<CpuNode>{{0, {}, 7}, {0, {}, 22}}, {{0, {}, 9}}, {{0, {}, 5}, {0, {}, 61}, {0, {}, 1}}}) {
            Rig rig(layout, 2, nodes);
            std::vector<double> errors;
            for (const auto& [tokens, used] : {std::pair{1, 1}, {1, 2}, {3, 1}, {5, 2}, {1, 1}}) {
                std::ranges::copy(rig.run(tokens, used), std::back_inserter(errors));
            }
            check_expert_errors(errors, 1e-4);
        }
    }
    check_expert_errors(Rig({300, 40}, 1, {{0, {}, 11}}).run(70, 1), 1e-4);
}

}  // namespace
}  // namespace moe::test
