#include "libmoe/selftest/samples.h"

#include <algorithm>
#include <cmath>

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
    return values;
}

/// Draws random bits until they make weights of a usual size, so it knows nothing of any format.
std::vector<std::byte> Samples::sound_block(WeightType type) {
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
    return block;
}

std::vector<std::byte> Samples::packed_matrix(WeightType type, int rows, int columns) {
    std::vector<std::vector<std::byte>> blocks(info_of(type).quantised ? 8 : 32);
    std::ranges::generate(blocks, [&] { return sound_block(type); });
    std::vector<std::byte> file_rows(rows * row_bytes(type, columns));
    for (auto next = file_rows.begin(); next != file_rows.end();) {
        next = std::ranges::copy(blocks[random_() % blocks.size()], next).out;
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

}  // namespace moe::selftest
