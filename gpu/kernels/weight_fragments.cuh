// Packed weights as operand A of `multiply_codes`, read as they lie.
//
// A product does not care how its rows are numbered. So the fragment's rows g and g + 8 are the panel's rows 2g and
// 2g + 1, whose words are neighbours: one 64-bit load gives a lane both, and a warp reads four whole lines of a tile.
// The tokens are operand B. A lane's sums are thus of rows 2g + i / 2 and tokens 2t + i % 2.
#pragma once

#include "gpu/kernels/fragments.cuh"
#include "gpu/kernels/rounding.cuh"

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

// A dot product that starts from a large enough number stays positive, and its bits then read as a subnormal float of
// 2^-149 times its value. A GPU multiplies those at full speed, so no dot is converted. These two factors undo that.
constexpr float weight_scale_factor = 0x1p100F;
constexpr float token_scale_factor = 0x1p49F;

template <class Format>
constexpr int positive_start = Format::peak_code* static_cast<int>(largest_code) * Format::group_values;

/// A lane's part of the groups that a panel has in one round.
template <class Format>
class RoundFragment {
public:
    /// A lane unpacks so many groups, and then meets all the tokens with them.
    static constexpr int round_groups = prompt_rounding_block(Format::type) == span_columns ? 4 : 2;
    /// So many groups share the scale of a token.
    static constexpr int run_groups =
        std::min(round_groups, prompt_rounding_block(Format::type) / Format::group_values);
    static constexpr int runs = round_groups / run_groups;

    MOE_DEVICE RoundFragment(const PanelStretch<Format>& stretch, int first_group) {
        const float start = __int_as_float(positive_start<Format>);
#pragma unroll
        for (int group = 0; group < round_groups; ++group) {
            groups_[group] = stretch.fragment(first_group + group);
#pragma unroll
            for (int second = 0; second < 2; ++second) {
                const float scale = groups_[group].scales[second] *= weight_scale_factor;
                float& offset = offsets_[group / run_groups][second];
                offset = group % run_groups == 0 ? -start * scale : fmaf(-start, scale, offset);
            }
        }
    }

    /// Adds the product of one run with eight tokens, of which the lane has the round's words and two scales.
    MOE_DEVICE void add_run(float (&sums)[4], int run, const uint32_t (*tokens)[4], float2 token_scales,
                            int4 starts) const {
        float scaled[4] = {offsets_[run][0], offsets_[run][0], offsets_[run][1], offsets_[run][1]};
#pragma unroll
        for (int group = run * run_groups; group < (run + 1) * run_groups; ++group) {
            int dots[4] = {};
            const int word = group * groups_[group].lane_quads;
            multiply_codes(dots, groups_[group].codes, &tokens[word / 4][word % 4], starts);
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                scaled[index] = fmaf(__int_as_float(dots[index]), groups_[group].scales[index / 2], scaled[index]);
            }
        }
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            sums[index] = fmaf(scaled[index], index % 2 == 0 ? token_scales.x : token_scales.y, sums[index]);
        }
    }

private:
    GroupFragment<Format> groups_[round_groups];
    float offsets_[runs][2];  ///< take the starts of a run's dots off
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
