// Quantised products in plain C++, straight from the format headers.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/formats/formats.h"
#include "cpu/kernels/isa.h"

namespace moe::cpu::portable {
namespace {

template <class Block>
void round_blocks(const float* values, int count, Block* blocks) {
    for (Block* block = blocks; block < blocks + count / Block::values; ++block, values += Block::values) {
        float peak = 0;
        for (int index = 0; index < Block::values; ++index) {
            peak = std::isnan(values[index]) ? values[index] : std::max(peak, std::abs(values[index]));
        }
        const float factor = peak > smallest_peak ? Block::peak_code / peak : 0;
        for (int index = 0; index < Block::values; ++index) {
            block->code(index) = std::lrint(values[index] * factor);
        }
        block->scale = peak / Block::peak_code;
    }
}

/// One row's block, unpacked once for all tokens.
template <class Format>
class RowBlock {
public:
    explicit RowBlock(const TileRow<Format>& source) {
        for (int quad = 0; quad < Format::block_values / 4; ++quad) {
            const uint32_t codes = Format::codes(source, quad);
            std::memcpy(&codes_[quad * 4], &codes, sizeof codes);
        }
        for (int group = 0; group < groups; ++group) {
            scales_[group] = Format::scale(source, group);
            if constexpr (Format::has_minimum) {
                minimums_[group] = Format::minimum(source, group);
            }
        }
    }

    /// The inputs are those that meet this block.
    template <class Block>
    float dot(const Block* inputs) const {
        float total = 0;
        for (int group = 0; group < groups; ++group) {
            const Block& input = inputs[group * Format::group_values / Block::values];
            int product = 0;
            int sum = 0;
            for (int index = group * Format::group_values; index < (group + 1) * Format::group_values; ++index) {
                product += codes_[index] * input.code(index % Block::values);
                sum += input.code(index % Block::values);
            }
            total += input.scale *
                     (scales_[group] * static_cast<float>(product) - minimums_[group] * static_cast<float>(sum));
        }
        return total;
    }

private:
    static constexpr int groups = Format::block_values / Format::group_values;

    int8_t codes_[Format::block_values];
    float scales_[groups];
    float minimums_[groups] = {};
};

template <class Format>
void multiply_panel(const Product& product, int panel) {
    constexpr InputForm form = input_form(Format::type);
    using Block = std::conditional_t<form == InputForm::wide_blocks, WideBlock,
                                     std::conditional_t<form == InputForm::narrow_blocks, NarrowBlock, ByteBlock>>;
    const int blocks = product.weights.columns / Format::block_values;
    float sums[max_product_tokens][tile_rows] = {};
    for (int block = 0; block < blocks; ++block) {
        for (int row = 0; row < tile_rows; ++row) {
            const RowBlock<Format> weights(
                tile_row<Format>(product.weights.tiles, blocks, panel * tile_rows + row, block));
            for (int token = 0; token < product.tokens; ++token) {
                const auto* inputs = reinterpret_cast<const Block*>(product.inputs[token]);
                sums[token][row] += weights.dot(inputs + block * (Format::block_values / Block::values));
            }
        }
    }
    for (int token = 0; token < product.tokens; ++token) {
        write_panel(product, panel, token, sums[token]);
    }
}

}  // namespace

void round_input(InputForm form, const float* values, int count, std::byte* blocks) {
    if (form == InputForm::wide_blocks) {
        round_blocks(values, count, reinterpret_cast<WideBlock*>(blocks));
    } else if (form == InputForm::byte_blocks) {
        round_blocks(values, count, reinterpret_cast<ByteBlock*>(blocks));
    } else {
        round_blocks(values, count, reinterpret_cast<NarrowBlock*>(blocks));
    }
}

void multiply_quantised(const Product& product) {
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (Format::quantised) {
            for (int panel = product.first_panel; panel < product.end_panel; ++panel) {
                multiply_panel<Format>(product, panel);
            }
        }
    });
}

}  // namespace moe::cpu::portable
