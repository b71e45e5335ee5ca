// The orders in which GGUF tensors take the values of stored ones.
#pragma once

#include <cstdint>
#include <functional>

#include "libmoe/gguf/gguf_writer.h"

namespace moe::hub {

/// Receives the next `count` values of the GGUF tensor, as those of the stored one from the flat index `first` on.
using Take = std::function<void(int64_t first, int64_t count)>;

/// Goes once through a GGUF tensor. `stored` is the shape that it comes from.
using Order = std::function<void(const Shape& stored, const Take& take)>;

void as_stored(const Shape& stored, const Take& take);

/// Checkpoints rotate the halves of a head together, and Llama's GGUF files its neighbours: within each head, rows
/// 0 1 2 3 4 5 come out as 0 3 1 4 2 5.
Order adjacent_pairs(int64_t head_rows);

/// Cuts a tensor into equal groups, and takes the same rows of each.
Order rows_of_each(int64_t groups, int64_t first_row, int64_t rows);
/// Each of these takes its turn.
Order one_after_another(std::vector<Order> orders);

// Qwen3.5 stores together the value heads of one key head, and GGUF deals them out. With two key heads, value heads
// 0 1 2 3 4 5 come out as 0 3 1 4 2 5.

/// The first `kept_rows` stay where they are.
Order tiled_rows(int64_t key_heads, int64_t value_heads, int64_t kept_rows = 0);
Order tiled_columns(int64_t key_heads, int64_t value_heads);

}  // namespace moe::hub
