// The operations of a decode step that a GPU can run in several ways. Which is fastest depends on the GPU.
#pragma once

#include <array>
#include <string_view>

namespace moe {

/// Each may use those before it.
enum class Operation { products, norm, attention, attention_block, delta_block, router, feed_forward };

constexpr std::array all_operations = {Operation::products,        Operation::norm,        Operation::attention,
                                       Operation::attention_block, Operation::delta_block, Operation::router,
                                       Operation::feed_forward};

constexpr std::string_view name_of(Operation operation) {
    constexpr std::array<std::string_view, all_operations.size()> names = {
        "products", "sum and norm", "attention", "attention block", "DeltaNet block", "router", "feed-forward"};
    return names[static_cast<size_t>(operation)];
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
