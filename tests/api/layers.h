// Layers and batches for the C API, with their references.
#pragma once

#include "moe/moe.hpp"
#include "tests/operations/expert_reference.h"

namespace moe::test {

/// Against inputs that are not rounded at all. The kernels' own tests are tighter, since they know the rounding.
inline double tolerance_of(WeightType type) {
    return type == WeightType::f32 ? 1e-4 : 0.05;
}

inline ExpertLayout plain_layout(WeightType type = WeightType::f32, int hidden = 64, int width = 288) {
    return {hidden, width, type, type, type, Activation::silu, false};
}

inline moe_layer layer_of(const ReferenceExperts& experts, int index = 0, int used = 3) {
    const ExpertLayout& layout = experts.layout;
    const auto matrix = [&](const std::vector<std::byte>& rows, const std::vector<float>& bias, WeightType type) {
        return moe_matrix{
            rows.data(), rows.size(), 0, 0, layout.biased ? bias.data() : nullptr, static_cast<int>(type), 0};
    };
    const moe_activation activation = layout.activation == Activation::silu   ? MOE_ACTIVATION_SILU
                                      : layout.activation == Activation::gelu ? MOE_ACTIVATION_GELU
                                                                              : MOE_ACTIVATION_CLAMPED;
    return {sizeof(moe_layer),
            index,
            experts.count,
            used,
            layout.hidden,
            layout.width,
            activation,
            matrix(experts.gate, experts.gate_biases, layout.gate_type),
            matrix(experts.up, experts.up_biases, layout.up_type),
            matrix(experts.down, experts.down_biases, layout.down_type)};
}

/// Ids are drawn with replacement, so many tokens repeat one.
struct RandomBatch {
    RandomBatch(Random& random, const ReferenceExperts& layer, int token_count, int visits = 3)
        : experts(&layer),
          tokens(token_count),
          used(visits),
          input(random_floats(random, tokens * layer.layout.hidden)),
          weights(random_floats(random, tokens * used, 0.1F, 0.6F)),
          output(input.size(), NAN),
          ids(weights.size()) {
        std::ranges::generate(ids, [&] { return static_cast<int>(random() % layer.count); });
    }

    /// Skips half of the visits and all of the last token's, and spoils what they would have used. Returns the others.
    int skip_some(Random& random) {
        for (int visit = 0; visit < tokens * used; ++visit) {
            if (random() % 2 == 0 || visit / used == tokens - 1) {
                ids[visit] = MOE_SKIP_EXPERT;
                weights[visit] = NAN;
            }
        }
        std::fill(input.end() - experts->layout.hidden, input.end(), NAN);
        return static_cast<int>(std::ssize(ids) - std::ranges::count(ids, MOE_SKIP_EXPERT));
    }

    moe_batch call(int layer = 0) {
        return {sizeof(moe_batch), layer,      tokens,         used,          MOE_MEMORY_HOST,
                input.data(),      ids.data(), weights.data(), output.data(), nullptr};
    }

    /// Of the worst token.
    double error() const {
        const size_t hidden = experts->layout.hidden;
        double worst = 0;
        for (int token = 0; token < tokens; ++token) {
            std::vector<Route> routes;
            for (int visit = token * used; visit < (token + 1) * used; ++visit) {
                if (ids[visit] != MOE_SKIP_EXPERT) {
                    routes.push_back({ids[visit], weights[visit]});
                }
            }
            const auto expected =
                experts->output({&input[token * hidden], hidden}, routes, [](WeightType) { return Rounding(); });
            worst = std::max(worst, relative_error({&output[token * hidden], hidden}, expected));
        }
        return worst;
    }

    const ReferenceExperts* experts;
    int tokens, used;
    std::vector<float> input, weights, output;
    std::vector<int32_t> ids;
};

inline double error_of(Experts& engine, RandomBatch batch, int layer = 0) {
    engine.run(batch.call(layer));
    return batch.error();
}

/// A status with a reason that has these words.
inline void check_refusal(moe_status status, const std::string& words, moe_status expected = MOE_BAD_INPUT) {
    const std::string reason = moe_last_error();
    CAPTURE(reason);
    CAPTURE(words);
    CHECK(status == expected);
    CHECK(reason.find(words) != std::string::npos);
}

}  // namespace moe::test
