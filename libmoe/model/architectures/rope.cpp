#include "libmoe/model/architectures/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace moe {
namespace {

/// The factor on cosines and sines. A file's own replaces the usual one, as `attention_factor` does in transformers.
float yarn_amplitude(const Reader& reader, float factor) {
    const float usual = 1 + 0.1F * std::log(std::max(factor, 1.0F));
    const float given = reader.positive("rope.scaling.yarn_attn_factor", usual);
    // The converter writes vLLM's `attn_factor` to the same key. It is there to cancel the usual one, and
    // transformers ignores it.
    return std::abs(given * usual - 1) < 1e-3F ? usual : given;
}

/// YaRN leaves fast pairs alone, slows the slow ones by the whole factor, and blends those between.
void stretch_by_yarn(const Reader& reader, double base, float factor, bool rounds_range, RopeDescription& rope) {
    const int original = reader.count("rope.scaling.original_context_length",
                                      reader.count("context_length", {}, 1, INT32_MAX), 1, INT32_MAX);
    const auto pair_that_turns = [&](double times) {
        return rope.pairs * std::log(original / (2 * std::numbers::pi * times)) / std::log(base);
    };
    double low = std::max(0.0, pair_that_turns(reader.positive("rope.scaling.yarn_beta_fast", 32)));
    double high = std::min(2.0 * rope.pairs - 1, pair_that_turns(reader.positive("rope.scaling.yarn_beta_slow", 1)));
    if (reader.count("rope.scaling.yarn_truncate", rounds_range, 0, 1) != 0) {
        low = std::floor(low);
        high = std::ceil(high);
    }
    for (int pair = 0; pair < rope.pairs; ++pair) {
        const double blend = std::clamp((pair - low) / std::max(high - low, 1e-3), 0.0, 1.0);
        rope.frequencies[pair] *= static_cast<float>(1 - blend + blend / factor);
    }
    rope.amplitude *= yarn_amplitude(reader, factor);
}

}  // namespace

RopeDescription plain_rope(int values, double base, bool adjacent) {
    RopeDescription rope = {values / 2, adjacent};
    for (int pair = 0; pair < rope.pairs; ++pair) {
        rope.frequencies.push_back(static_cast<float>(std::pow(base, -static_cast<double>(pair) / rope.pairs)));
    }
    return rope;
}

RopeDescription scaled_rope(const Reader& reader, int values, const RopeStyle& style) {
    const double base = reader.positive(style.base_key, 10000);
    RopeDescription rope = plain_rope(values, base, style.adjacent);
    rope.amplitude = reader.positive("rope.scaling.attn_factor", 1);
    const std::string_view scaling = reader.metadata().string(reader.key("rope.scaling.type"), style.usual_scaling);
    const float factor = reader.positive("rope.scaling.factor", reader.positive("rope.scale_linear", 1));
    if (scaling == "linear") {
        for (float& frequency : rope.frequencies) {
            frequency /= factor;
        }
    } else if (scaling == "yarn") {
        stretch_by_yarn(reader, base, factor, style.rounds_yarn_range, rope);
    } else if (scaling != "none") {
        throw bad_input("{} is \"{:.64}\"; expected none, linear or yarn", reader.key("rope.scaling.type"), scaling);
    }
    return rope;
}

RopeDescription read_rope(Reader& reader, int head_width, const RopeStyle& style) {
    RopeDescription rope = scaled_rope(reader, reader.count("rope.dimension_count", head_width, 2, head_width), style);
    rope.divisors = reader.optional_vector("rope_freqs.weight", rope.pairs);
    return rope;
}

}  // namespace moe
