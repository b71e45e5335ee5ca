// The table of weight formats.
//
// A format is a struct of constants and static functions. `Block` is anything with `word(index)` and `half()`,
// such as a `TileRow`.
//
//   type, name, block_values, block_bytes, quantised
//   half_first               whether the 16 or 8 bits left over by the words open the file's block or end it
//
// A float format has `value(block)`. In a quantised one, value = scale * code - minimum, where
//
//   codes(block, quad)       gives values 4 * quad ... 4 * quad + 3 as signed bytes, the first lowest
//   scale(block, group)      serves `group_values` values
//   minimum(block, group)    likewise, and exists only if `has_minimum`
//   peak_code                the largest size of a code; with a minimum, none is negative
//
// Unless it has an AVX2 kernel of its own, its functions use only what `words.h` offers. A format of the KV cache also
// has `encode(values, block)`, which writes through `word(index)` and `half()`.
#pragma once

#include "core/formats/floats.h"
#include "core/formats/iq1_m.h"
#include "core/formats/iq1_s.h"
#include "core/formats/iq2_s.h"
#include "core/formats/iq2_xs.h"
#include "core/formats/iq2_xxs.h"
#include "core/formats/iq3_s.h"
#include "core/formats/iq3_xxs.h"
#include "core/formats/iq4_nl.h"
#include "core/formats/iq4_xs.h"
#include "core/formats/mxfp4.h"
#include "core/formats/q2_k.h"
#include "core/formats/q3_k.h"
#include "core/formats/q4_0.h"
#include "core/formats/q4_1.h"
#include "core/formats/q4_k.h"
#include "core/formats/q5_0.h"
#include "core/formats/q5_1.h"
#include "core/formats/q5_k.h"
#include "core/formats/q6_k.h"
#include "core/formats/q8_0.h"
#include "core/tile.h"

namespace moe {

template <class... Formats>
struct FormatList {
    template <class Visitor>
    static void for_each(Visitor& visit) {
        (visit(Formats{}), ...);
    }

    template <class Visitor>
    static void with(WeightType type, Visitor& visit) {
        static_cast<void>(((Formats::type == type && (visit(Formats{}), true)) || ...));
    }
};

using AllFormats = FormatList<F32, F16, BF16, Q80, Q4K, Q5K, Q6K, Q2K, Q3K, Q40, Q41, Q50, Q51, MXFP4, IQ4NL, IQ4XS,
                              IQ3S, IQ3XXS, IQ2S, IQ2XS, IQ2XXS, IQ1M, IQ1S>;

template <class Visitor>
void for_each_format(Visitor&& visit) {
    AllFormats::for_each(visit);
}

/// Calls `visit` with the format of `type`.
template <class Visitor>
void with_format(WeightType type, Visitor&& visit) {
    AllFormats::with(type, visit);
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
