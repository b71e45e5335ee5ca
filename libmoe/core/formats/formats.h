// The table of weight formats.
//
// A format is a struct of constants and static functions. `Block` is anything with `word(index)` and `half()`,
// such as a `TileRow`.
//
//   type, name, block_values, block_bytes, quantised
//   half_first               whether the 16-bit field left over by the words opens the file's block or ends it
//
// A float format has `value(block)`. In a quantised one, value = scale * code - minimum, where
//
//   codes(block, quad)       gives values 4 * quad ... 4 * quad + 3 as signed bytes, the first lowest
//   scale(block, group)      serves `group_values` values
//   minimum(block, group)    likewise, and exists only if `has_minimum`
//
// A format of the KV cache also has `encode(values, block)`, which writes through `word(index)` and `half()`.
#pragma once

#include "libmoe/core/formats/floats.h"
#include "libmoe/core/formats/q4_k.h"
#include "libmoe/core/formats/q5_k.h"
#include "libmoe/core/formats/q6_k.h"
#include "libmoe/core/formats/q8_0.h"
#include "libmoe/core/tile.h"

namespace moe {

template <class Visitor>
void for_each_format(Visitor&& visit) {
    visit(F32{});
    visit(F16{});
    visit(BF16{});
    visit(Q80{});
    visit(Q4K{});
    visit(Q5K{});
    visit(Q6K{});
}

/// Calls `visit` with the format of `type`.
template <class Visitor>
void with_format(WeightType type, Visitor&& visit) {
    for_each_format([&](auto format) {
        if (decltype(format)::type == type) {
            visit(format);
        }
    });
}

/// The scale and minimum of one group of a quantised block.
struct GroupScale {
    float scale;
    float minimum;

    /// The value of one of the four codes in a word.
    MOE_HOST_DEVICE float value(uint32_t codes, int index) const {
        return scale * static_cast<float>(static_cast<int8_t>(codes >> (8 * index))) - minimum;
    }
};

template <class Format, class Block>
MOE_HOST_DEVICE GroupScale group_scale(const Block& block, int group) {
    if constexpr (Format::has_minimum) {
        return {Format::scale(block, group), Format::minimum(block, group)};
    } else {
        return {Format::scale(block, group), 0};
    }
}

/// Value number `index` of a block.
template <class Format, class Block>
MOE_HOST_DEVICE float unpack_value(const Block& block, [[maybe_unused]] int index) {
    if constexpr (Format::quantised) {
        return group_scale<Format>(block, index / Format::group_values)
            .value(Format::codes(block, index / 4), index % 4);
    } else {
        return Format::value(block);
    }
}

}  // namespace moe
