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

}  // namespace

void as_stored(const Shape& stored, const Take& take) {
    take(0, value_count(stored));
}

Order adjacent_pairs(int64_t head_rows) {
    return [=](const Shape& stored, const Take& take) {
        for (int64_t first = 0; first < value_count(stored); first += head_rows * stored.back()) {
            take_transposed(first, 2, head_rows / 2, stored.back(), take);
        }
    };
}

Order rows_of_each(int64_t groups, int64_t first_row, int64_t rows) {
    return [=](const Shape& stored, const Take& take) {
        for (int64_t group = 0; group < groups; ++group) {
            take(group * (value_count(stored) / groups) + first_row * stored.back(), rows * stored.back());
        }
    };
}

Order one_after_another(std::vector<Order> orders) {
    return [orders = std::move(orders)](const Shape& stored, const Take& take) {
        for (const Order& order : orders) {
            order(stored, take);
        }
    };
}

Order tiled_rows(int64_t key_heads, int64_t value_heads, int64_t kept_rows) {
    return [=](const Shape& stored, const Take& take) {
        const int64_t kept = kept_rows * stored.back();
        take(0, kept);
        take_transposed(kept, key_heads, value_heads / key_heads, (value_count(stored) - kept) / value_heads, take);
    };
}

Order tiled_columns(int64_t key_heads, int64_t value_heads) {
    return [=](const Shape& stored, const Take& take) {
        for (int64_t row = 0; row < stored.front(); ++row) {
            take_transposed(row * stored.back(), key_heads, value_heads / key_heads, stored.back() / value_heads, take);
        }
    };
}

}  // namespace moe::hub
