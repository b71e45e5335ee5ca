// The orders in which GGUF tensors take the values of stored ones.
#pragma once

#include <cstdint>
#include <functional>

#include "libmoe/hub/convert/sizes.h"

namespace moe::hub {

/// Receives the next `count` values of the GGUF tensor, as those of the stored one from the flat index `first` on.
using Take = std::function<void(int64_t first, int64_t count)>;

/// Goes once through a GGUF tensor. `stored` is the shape that it comes from.
using Order = void (*)(const Shape& stored, const Sizes& sizes, const Take& take);

void as_stored(const Shape& stored, const Sizes& sizes, const Take& take);

/// Checkpoints rotate the halves of a head together, and Llama's GGUF files its neighbours: within each head, rows
/// 0 1 2 3 4 5 come out as 0 3 1 4 2 5.
void adjacent_pairs(const Shape& stored, const Sizes& sizes, const Take& take);

// A fused expert has its gate matrix, then its up matrix.
void gate_halves(const Shape& stored, const Sizes& sizes, const Take& take);
void up_halves(const Shape& stored, const Sizes& sizes, const Take& take);

// Qwen3.5 stores together the value heads of one key head, and GGUF deals them out. With two key heads, value heads
// 0 1 2 3 4 5 come out as 0 3 1 4 2 5.
void tiled_rows(const Shape& stored, const Sizes& sizes, const Take& take);
void tiled_columns(const Shape& stored, const Sizes& sizes, const Take& take);
/// The rows of the queries and keys come first, and stay.
void tiled_channels(const Shape& stored, const Sizes& sizes, const Take& take);

// Qwen3-Next stores one matrix with a query, a key, values and gates for each key head in turn.
/// All queries, all keys, then all values.
void ungrouped_channels(const Shape& stored, const Sizes& sizes, const Take& take);
void ungrouped_gates(const Shape& stored, const Sizes& sizes, const Take& take);

}  // namespace moe::hub
