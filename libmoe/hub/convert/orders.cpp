#include "libmoe/hub/convert/orders.h"

namespace moe::hub {
namespace {

/// Reads a grid of cells that starts at `first` column by column.
void take_transposed(int64_t first, int64_t rows, int64_t columns, int64_t cell_values, const Take& take) {
    for (int64_t column = 0; column < columns; ++column) {
        for (int64_t row = 0; row < rows; ++row) {
            take(first + (row * columns + column) * cell_values, cell_values);
        }
    }
}

/// Deals out the value heads that share the `count` values from `first` on.
void take_tiled(int64_t first, int64_t count, const Sizes& sizes, const Take& take) {
    take_transposed(first, sizes.key_heads, sizes.value_heads / sizes.key_heads, count / sizes.value_heads, take);
}

/// Cuts a tensor into equal groups, and takes the same rows of each.
void take_of_each(const Shape& stored, int64_t groups, int64_t first_row, int64_t rows, const Take& take) {
    const int64_t group_values = value_count(stored) / groups;
    for (int64_t group = 0; group < groups; ++group) {
        take(group * group_values + first_row * stored.back(), rows * stored.back());
    }
}

}  // namespace

void as_stored(const Shape& stored, const Sizes& /*sizes*/, const Take& take) {
    take(0, value_count(stored));
}

void adjacent_pairs(const Shape& stored, const Sizes& sizes, const Take& take) {
    for (int64_t first = 0; first < value_count(stored); first += sizes.head * stored.back()) {
        take_transposed(first, 2, sizes.head / 2, stored.back(), take);
    }
}

void gate_halves(const Shape& stored, const Sizes& sizes, const Take& take) {
    take_of_each(stored, sizes.experts, 0, sizes.width, take);
}

void up_halves(const Shape& stored, const Sizes& sizes, const Take& take) {
    take_of_each(stored, sizes.experts, sizes.width, sizes.width, take);
}

void tiled_rows(const Shape& stored, const Sizes& sizes, const Take& take) {
    take_tiled(0, value_count(stored), sizes, take);
}

void tiled_columns(const Shape& stored, const Sizes& sizes, const Take& take) {
    for (int64_t row = 0; row < stored.front(); ++row) {
        take_tiled(row * sizes.values, sizes.values, sizes, take);
    }
}

void tiled_channels(const Shape& stored, const Sizes& sizes, const Take& take) {
    const int64_t first_value = (sizes.channels - sizes.values) * stored.back();
    take(0, first_value);
    take_tiled(first_value, sizes.values * stored.back(), sizes, take);
}

void ungrouped_channels(const Shape& stored, const Sizes& sizes, const Take& take) {
    take_of_each(stored, sizes.key_heads, 0, sizes.delta_head, take);
    take_of_each(stored, sizes.key_heads, sizes.delta_head, sizes.delta_head, take);
    take_of_each(stored, sizes.key_heads, 2 * sizes.delta_head, sizes.values / sizes.key_heads, take);
}

void ungrouped_gates(const Shape& stored, const Sizes& sizes, const Take& take) {
    take_of_each(stored, sizes.key_heads, sizes.channels / sizes.key_heads, sizes.values / sizes.key_heads, take);
}

}  // namespace moe::hub
