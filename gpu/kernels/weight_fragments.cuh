// Packed weights as operand A of `multiply_codes`, read as they lie.
//
// A product does not care how its rows are numbered. So the fragment's rows g and g + 8 are the panel's rows 2g and
// 2g + 1, whose words are neighbours: one 64-bit load gives a lane both, and a warp reads four whole lines of a tile.
// The tokens are operand B. A lane's sums are thus of rows 2g + i / 2 and tokens 2t + i % 2.
#pragma once

#include "gpu/kernels/fragments.cuh"

namespace moe::gpu {

/// The tokens of one product.
constexpr int fragment_tokens = 8;
/// The kernels take so many columns at a time: a block of the largest formats, and a slice of an expert.
constexpr int stretch_columns = slice_units;

template <class Format>
constexpr bool has_octets = requires(TileRow<Format> block) {
    Format::octet(block, 0, 0);
};

/// One of a lane's two rows of a tile. The compiler shares each load between them.
template <class Format>
struct RowOfPair {
    const std::byte* first_words;  ///< of both rows
    int second;

    MOE_DEVICE uint32_t word(int index) const {
        const uint2 both = load_two_words(first_words + static_cast<unsigned>(index * tile_line_bytes));
        return second == 0 ? both.x : both.y;
    }
    MOE_DEVICE uint16_t half() const {
        constexpr int bytes = Format::block_bytes % 4;
        using Pair = std::conditional_t<bytes == 1, uint16_t, uint32_t>;
        const uint32_t both = load<Pair>(tile_words<Format> * tile_line_bytes - (8 - 2 * bytes) * lane_g());
        return both >> (8 * bytes * second) & ((1U << (8 * bytes)) - 1);
    }

    template <class T>
    MOE_DEVICE T load(unsigned offset) const {
        return *reinterpret_cast<const T*>(first_words + offset);
    }
};

/// A lane's part of 16 rows of one group.
template <class Format>
struct GroupFragment {
    static constexpr int lane_quads = Format::group_values / 16;

    uint32_t codes[2 * lane_quads];
    float scales[2];
};

/// Up to `stretch_columns` of a panel. Groups past its end repeat the last, and must meet zeros.
template <class Format>
class PanelStretch {
public:
    static constexpr int groups = stretch_columns / Format::group_values;

    /// `place` is that of its first row and column.
    MOE_DEVICE explicit PanelStretch(const SlicedMatrix::Place& place)
        : first_words_(place.block<Format>().tile + 8 * lane_g()),
          last_block_((place.columns - place.column) / Format::block_values - 1) {}

    MOE_DEVICE GroupFragment<Format> fragment(int group) const {
        GroupFragment<Format> result;
#pragma unroll
        for (int part = 0; part < result.lane_quads; ++part) {
            read_codes(group, 4 * (group % block_groups * result.lane_quads + part), &result.codes[2 * part]);
        }
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            result.scales[second] = Format::scale(row(group, second), group % block_groups);
        }
        return result;
    }

    MOE_DEVICE float minimum(int group, int second) const {
        return Format::minimum(row(group, second), group % block_groups);
    }

    /// Each lane asks for a line of the cache.
    MOE_DEVICE void prefetch_all() const {
        constexpr int line_bytes = 128;
        const int blocks = min(last_block_ + 1, stretch_columns / Format::block_values);
        prefetch(first_words_ +
                 min(static_cast<int>(threadIdx.x) * line_bytes, blocks * tile_bytes<Format> - tile_line_bytes));
    }

private:
    static constexpr int block_groups = Format::block_values / Format::group_values;

    MOE_DEVICE RowOfPair<Format> row(int group, int second) const {
        const unsigned block = block_groups == groups ? 0 : min(group, last_block_);
        __builtin_assume(__isGlobal(first_words_));
        return {first_words_ + size_t{block} * tile_bytes<Format>, second};
    }

    /// Quad t from `first_quad` on, of both rows.
    MOE_DEVICE void read_codes(int group, int first_quad, uint32_t* codes) const {
        if constexpr (has_octets<Format>) {
            // A codebook gives the quads of two neighbouring lanes at once, so each looks up one row for both.
            const bool is_odd = lane_t() % 2 == 1;
            const TileRow<Format> own = {row(group, 0).first_words, lane_t() % 2};
            const auto [first, second] = Format::octet(own, first_quad / 8, first_quad % 8 / 2 | lane_t() / 2);
            const uint32_t other = from_partner(is_odd ? first : second, 1);
            codes[0] = is_odd ? other : first;
            codes[1] = is_odd ? second : other;
        } else {
            codes[0] = Format::codes(row(group, 0), first_quad | lane_t());
            codes[1] = Format::codes(row(group, 1), first_quad | lane_t());
        }
    }

    const std::byte* first_words_;  ///< of the lane's two rows
    int last_block_;
};

/// Calls `visit` with each quantised format.
template <class Visit>
void for_each_quantised_format(const Visit& visit) {
    for_each_format([&]<class Format>(Format format) {
        if constexpr (Format::quantised) {
            visit(format);
        }
    });
}

}  // namespace moe::gpu
