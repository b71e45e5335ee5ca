#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "libmoe/gguf/gguf_writer.h"
#include "libmoe/hub/convert/architectures.h"
#include "libmoe/hub/convert/scaled_tensor.h"

namespace moe::hub {

/// A rule, applied to one place in a model.
struct ModelTensor {
    const TensorRule* rule;
    std::optional<int64_t> layer;
};

/// A checkpoint's config.json. Its sizes are small enough that no tensor's size overflows.
struct ModelConfig {
    const Architecture* architecture = nullptr;
    Sizes sizes;
    int64_t layers = 0;
    int64_t attention_interval = 1;  ///< Every so many layers end in one of attention. The others are recurrent.
    int64_t context = 0;
    int64_t experts_used = 0;
    bool tied_embeddings = false;
    float norm_epsilon = 0;
    float rope_base = 0;
    int64_t rotated = 0;  ///< How many dimensions of a head RoPE turns.
    std::vector<int32_t> rope_sections;
    std::vector<float> rope_divisors;  ///< Of each pair's frequency. Empty without scaling.
    std::vector<float> multipliers;    ///< One for each of the architecture's.
    ScaleBlock scale_block;            ///< Of no size but in an FP8 checkpoint.

    /// Throws for an architecture or a setting that the GGUF file could not reproduce.
    static ModelConfig read(const std::filesystem::path& folder);

    /// In the order of the GGUF file.
    std::vector<ModelTensor> tensors() const;
    Shape shape_of(const Axes& axes) const;

    void add_keys_to(GgufHeaderBuilder& outline) const;
};

}  // namespace moe::hub
