// The operations that a GPU can run in several ways. Which is fastest depends on the GPU.
#pragma once

#include <array>
#include <string_view>

namespace moe {

/// Each may use those before it.
enum class Operation {
    // Of a decode step.
    products,
    batched_products,  ///< of several sequences
    norm,
    attention,
    attention_block,
    delta_block,
    router,
    feed_forward,
    row_attention,  ///< and the search of its index; of prompts too
    // Of a prompt.
    short_products,
    long_products,
    prompt_experts,
    prompt_attention,
    prompt_delta,
};

/// A batch of more tokens takes `Operation::long_products`.
constexpr int max_short_prompt_tokens = 256;

constexpr std::array<std::string_view, 14> operation_names = {"products",
                                                              "batched products",
                                                              "sum and norm",
                                                              "attention",
                                                              "attention block",
                                                              "DeltaNet block",
                                                              "router",
                                                              "feed-forward",
                                                              "attention to rows",
                                                              "products of short prompts",
                                                              "products of long prompts",
                                                              "experts of prompts",
                                                              "attention of prompts",
                                                              "delta rule of prompts"};

constexpr auto all_operations = [] {
    std::array<Operation, operation_names.size()> all = {};
    for (size_t index = 0; index < all.size(); ++index) {
        all[index] = static_cast<Operation>(index);
    }
    return all;
}();

constexpr std::string_view name_of(Operation operation) {
    return operation_names[static_cast<size_t>(operation)];
}

/// A variant for each operation, by its place in `Accelerator::variants`.
struct VariantChoice {
    std::array<int, all_operations.size()> places = {};

    int& operator[](Operation operation) { return places[static_cast<size_t>(operation)]; }
    int operator[](Operation operation) const { return places[static_cast<size_t>(operation)]; }
};

/// How long the chosen variants took on one GPU.
struct DecodeTimes {
    double layer_seconds = 0;  ///< of an average layer for one token, at a short context and with its experts in VRAM
    double layer_bytes = 0;    ///< that it passes over
    double cache_read = 0;     ///< bytes of the KV cache a second; 0 if no layer reads a whole one
};

}  // namespace moe
