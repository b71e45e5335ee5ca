#pragma once

#include <cstdint>

#include "libmoe/gguf/gguf_writer.h"

namespace moe::hub {

/// The sizes that a model's shapes are made of. Those of a part that it lacks are 0.
struct Sizes {
    int64_t one = 1;
    int64_t vocabulary = 0;
    int64_t hidden = 0;

    int64_t head = 0;
    int64_t queries = 0;        ///< All query heads together.
    int64_t gated_queries = 0;  ///< The same, with a gate after each head.
    int64_t keys = 0;           ///< All key heads together, and so all value heads.

    int64_t width = 0;        ///< Of the feed-forward network, or of one expert.
    int64_t fused_width = 0;  ///< Of an expert's gate and up matrices together.
    int64_t shared_width = 0;
    int64_t experts = 0;

    // Gated DeltaNet.
    int64_t delta_head = 0;
    int64_t key_heads = 0;
    int64_t value_heads = 0;
    int64_t values = 0;          ///< All value heads together.
    int64_t channels = 0;        ///< Queries, keys and values: what the convolution mixes.
    int64_t gated_channels = 0;  ///< The same, with a gate for each value.
    int64_t rates = 0;           ///< Two for each value head: how fast it learns and how fast it forgets.
    int64_t taps = 0;
};

}  // namespace moe::hub
