#include "libmoe/hardware/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace moe::selftest {

double relative_error(std::span<const float> actual, std::span<const float> expected) {
    double errors = 0;
    double squares = 0;
    for (size_t index = 0; index < expected.size(); ++index) {
        errors += std::pow(double{actual[index]} - expected[index], 2);
        squares += std::pow(expected[index], 2);
    }
    const double error = std::sqrt(errors / squares);
    return std::isnan(error) ? INFINITY : error;
}

std::vector<float> Samples::floats(size_t count, float mean) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return std::uniform_real_distribution(mean - 1, mean + 1)(random_); });
    for (float& value : values) {
        value = draws_eighths ? std::round(8 * value) / 8 : value;
    }
    return values;
}

/// Draws random bits until they make weights of a usual size, so it knows nothing of any format.
Samples::Block Samples::sound_block(WeightType type) {
    const WeightTypeInfo info = info_of(type);
    std::vector<std::byte> block(info.block_bytes);
    std::vector<std::byte> tile(packed_bytes(type, 1, info.block_values));
    std::vector<float> values(info.block_values);
    const auto all_below = [&](float bound) {
        return std::ranges::all_of(values, [&](float value) { return std::abs(value) < bound; });
    };
    do {
        std::ranges::generate(block, [&] { return static_cast<std::byte>(random_()); });
        pack(type, block.data(), block.size(), 1, info.block_values, tile.data());
        unpack_row({type, 1, info.block_values, tile.data()}, 0, values.data());
    } while (!all_below(0.25F) || all_below(0.02F));
    return {block, std::abs(std::reduce(values.begin(), values.end()))};
}

std::vector<std::byte> Samples::packed_matrix(WeightType type, int rows, int columns) {
    std::vector<Block> blocks(48);
    std::ranges::generate(blocks, [&] { return sound_block(type); });
    // Weights that lean to one sign make every result follow the sum of the input. Where that is small by chance,
    // rounding would look like a fault.
    if (info_of(type).quantised) {
        std::ranges::sort(blocks, {}, &Block::lean);
        blocks.resize(24);
    }
    std::vector<std::byte> file_rows(rows * row_bytes(type, columns));
    for (auto next = file_rows.begin(); next != file_rows.end();) {
        next = std::ranges::copy(blocks[random_() % blocks.size()].bytes, next).out;
    }
    std::vector<std::byte> tiles(packed_bytes(type, rows, columns));
    pack(type, file_rows.data(), row_bytes(type, columns), rows, columns, tiles.data());
    return tiles;
}

std::vector<std::byte> Samples::packed_expert(const ExpertLayout& layout) {
    std::vector<std::byte> bytes(layout.expert_bytes());
    for (int index = 0; index < layout.slices(); ++index) {
        const ExpertSlice slice = layout.slice_at(&bytes[layout.slice_offset(index)], index);
        for (const Matrix& matrix : {slice.gate, slice.up, slice.down}) {
            std::ranges::copy(packed_matrix(matrix.type, matrix.rows, matrix.columns),
                              &bytes[matrix.tiles - bytes.data()]);
        }
        const size_t offset = layout.gate_bias_offset(index);
        const std::vector<float> biases = floats((layout.slice_bytes(index) - offset) / sizeof(float));
        std::ranges::copy(std::as_bytes(std::span(biases)), bytes.data() + layout.slice_offset(index) + offset);
    }
    return bytes;
}

std::byte* Samples::allocate(size_t size_bytes) {
    allocated_bytes_ += size_bytes;
    if (blank_ && allocated_bytes_ > blank_->max_bytes) {
        throw failure("{} has no room for the samples", backend_.name());
    }
    return buffers_.emplace_back(backend_.allocate(size_bytes)).get();
}

Rows Samples::rows(int count, int width, float mean) {
    const size_t size = static_cast<size_t>(count) * width;
    return dense_rows(blank_ ? zeros<float>(size) : copy_of(floats(size, mean)), count, width);
}

Rows Samples::spoilt_rows(int count, int width) {
    return dense_rows(copy_of(std::vector<float>(static_cast<size_t>(count) * width, NAN)), count, width);
}

Matrix Samples::matrix(WeightType type, int rows, int columns) {
    return {type, rows, columns,
            blank_ ? allocate(packed_bytes(type, rows, columns)) : copy_of(packed_matrix(type, rows, columns))};
}

const std::byte* Samples::expert(const ExpertLayout& layout) {
    return blank_ ? allocate(layout.expert_bytes()) : copy_of(packed_expert(layout));
}

KvCache Samples::cache(KvCache shape, int sequences) {
    const auto fill = [&](CacheType type, bool is_keys) {
        const size_t size_bytes = shape.head_offset(type, sequences, 0);
        if (blank_) {
            return allocate(size_bytes);
        }
        std::vector<std::byte> bytes(size_bytes);
        for (int index = 0; index < sequences * shape.heads * shape.capacity; ++index) {
            const auto [head, position] = std::div(index, shape.capacity);
            const std::vector<float> numbers = floats(shape.head_width);
            for (int column = 0; column < shape.head_width; ++column) {
                shape.store(type, is_keys, &bytes[shape.head_offset(type, 0, head)], position, column, numbers.data());
            }
        }
        return copy_of(bytes);
    };
    shape.keys = fill(shape.types.keys, true);
    shape.values = fill(shape.types.values, false);
    return shape;
}

RowCache Samples::cache(RowCache shape, int sequences) {
    const size_t size_bytes = shape.offset(sequences, 0, 0);
    std::vector<std::byte> bytes(blank_ ? 0 : size_bytes);
    shape.data = bytes.data();
    for (int index = 0; !blank_ && index < sequences * shape.heads * shape.capacity; ++index) {
        const auto [head, row] = std::div(index, shape.capacity);
        const std::vector<float> numbers = floats(shape.width);
        for (int block = 0; block < shape.blocks(); ++block) {
            shape.store_block({0, (row + 1) * shape.tokens_a_row - 1}, head, block, numbers.data());
        }
    }
    shape.data = blank_ ? allocate(size_bytes) : copy_of(bytes);
    return shape;
}

std::vector<float> Samples::read_routes(RowsOf<Route> routes) const {
    std::vector<float> numbers;
    for (const Route& route : read(routes)) {
        numbers.push_back(static_cast<float>(route.expert + 1) * route.weight);
    }
    return numbers;
}

}  // namespace moe::selftest
