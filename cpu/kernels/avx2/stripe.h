// 32 columns of a tile of any quantised format, unpacked through the format's own header, times a block of inputs.
#pragma once

#include <bit>

#include "cpu/kernels/avx2/panels.h"
#include "cpu/kernels/avx2/row_words.h"

namespace moe::cpu::avx2 {

constexpr int stripe_quads = ByteBlock::values / 4;

/// `vpmaddubsw` wants unsigned codes, and saturates if they pass 129.
enum class Unsigning {
    by_minimum,  ///< They stand above a minimum, or are small enough to be raised and given one.
    by_offset,   ///< They are raised by 64, and a run starts from the input's offset. It may wrap around on its way.
    by_input,    ///< Their signs move over to the inputs.
};

/// How a format multiplies. Formats that agree in this share their code.
struct Method {
    Unsigning unsigning;
    int groups;
    int run_quads;  ///< whose products add up in 16 bits, whatever the codes and inputs
};

template <class Format>
constexpr Method method_of() {
    constexpr int groups = ByteBlock::values / Format::group_values;
    constexpr unsigned highest = Format::has_minimum ? Format::peak_code : 2 * Format::peak_code;
    if (highest <= 32) {
        return {Unsigning::by_minimum, groups, std::min<int>(stripe_quads / groups, std::bit_floor(129 / highest))};
    }
    return highest <= 128 ? Method{Unsigning::by_offset, groups, 2} : Method{Unsigning::by_input, groups, 1};
}

template <Method How>
class Stripe {
public:
    template <class Format>
    MOE_INLINE void unpack(const std::byte* tile, int stripe) {
        MOE_UNROLL
        for (int quad = 0; quad < stripe_quads; quad += 2) {
            unpack_octet<Format>(tile, stripe, quad);
        }
        unpack_scales<Format>(tile, stripe);
    }

    /// sums[token] += this * the input's block
    template <int Tokens>
    MOE_INLINE void accumulate(const ByteBlock* const (&inputs)[Tokens], PanelSums* sums) const {
        accumulate(inputs, sums, [](int /*quad*/) {});
    }

    /// Both at once, so that the codes stay in registers.
    template <class Format>
    MOE_INLINE void unpack_and_accumulate(const std::byte* tile, int stripe, const ByteBlock* input, PanelSums& sums) {
        unpack_scales<Format>(tile, stripe);
        accumulate({input}, &sums, [&](int quad) {
            if (quad % 2 == 0) {
                unpack_octet<Format>(tile, stripe, quad);
            }
        });
    }

private:
    static constexpr int group_quads = stripe_quads / How.groups;

    template <class Format>
    static constexpr int rise = How.unsigning == Unsigning::by_offset                         ? 64
                                : How.unsigning == Unsigning::by_input || Format::has_minimum ? 0
                                                                                              : Format::peak_code;

    template <class Format>
    MOE_INLINE void unpack_octet(const std::byte* tile, int stripe, int quad) {
        const int first = stripe * stripe_quads + quad;
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            const TileHalf<Format> blocks = {tile, half};
            if constexpr (requires { Format::octet(blocks, 0); }) {
                const Octet<Words> octet = Format::octet(blocks, first / 2);
                codes_[quad][half] = each_more(octet.first, rise<Format>).lanes;
                codes_[quad + 1][half] = each_more(octet.second, rise<Format>).lanes;
            } else {
                codes_[quad][half] = each_more(Format::codes(blocks, first), rise<Format>).lanes;
                codes_[quad + 1][half] = each_more(Format::codes(blocks, first + 1), rise<Format>).lanes;
            }
        }
    }

    template <class Format>
    MOE_INLINE void unpack_scales(const std::byte* tile, int stripe) {
        MOE_UNROLL
        for (int index = 0; index < How.groups * tile_halves; ++index) {
            const int group = index / tile_halves;
            const int half = index % tile_halves;
            const TileHalf<Format> blocks = {tile, half};
            scales_[group][half] = Format::scale(blocks, stripe * How.groups + group);
            if constexpr (Format::has_minimum) {
                minimums_[group][half] = Format::minimum(blocks, stripe * How.groups + group);
            } else if constexpr (How.unsigning == Unsigning::by_minimum) {
                minimums_[group][half] = scales_[group][half] * static_cast<float>(rise<Format>);
            }
        }
    }

    template <int Tokens, class Prepare>
    MOE_INLINE void accumulate(const ByteBlock* const (&inputs)[Tokens], PanelSums* sums,
                               const Prepare& prepare) const {
        MOE_UNROLL
        for (int group = 0; group < How.groups; ++group) {
            __m256i runs[Tokens][tile_halves];
            __m256i totals[Tokens][tile_halves];
            MOE_UNROLL
            for (int quad = group * group_quads; quad < (group + 1) * group_quads; ++quad) {
                prepare(quad);
                MOE_UNROLL
                for (int token = 0; token < Tokens; ++token) {
                    add_quad(quad, *inputs[token], runs[token], totals[token]);
                }
            }
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                add_group(group, *inputs[token], totals[token], sums[token]);
            }
        }
    }

    MOE_INLINE void add_quad(int quad, const ByteBlock& input, __m256i* runs, __m256i* totals) const {
        const __m256i four = broadcast_word(input.codes + 4 * quad);
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            const __m256i codes = codes_[quad][half];
            __m256i sum = How.unsigning == Unsigning::by_input
                              ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(four, codes))
                              : _mm256_maddubs_epi16(codes, four);
            if (quad % How.run_quads > 0) {
                sum = _mm256_add_epi16(runs[half], sum);
            } else if (How.unsigning == Unsigning::by_offset) {
                sum = _mm256_add_epi16(broadcast_word(input.offsets[quad / 2]), sum);
            }
            if ((quad + 1) % How.run_quads == 0) {
                sum = _mm256_madd_epi16(sum, _mm256_set1_epi16(1));
                sum = totals[half] = quad % group_quads < How.run_quads ? sum : _mm256_add_epi32(totals[half], sum);
            }
            runs[half] = sum;
            settle(sum);
        }
    }

    MOE_INLINE void add_group(int group, const ByteBlock& input, const __m256i* totals, PanelSums& sums) const {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            __m256& sum = sums.halves[half];
            sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals[half]), scales_[group][half] * input.scale, sum);
            if constexpr (How.unsigning == Unsigning::by_minimum) {
                const float below = How.groups == 1 ? input.sum : input.half_sums[group];
                sum = _mm256_fnmadd_ps(minimums_[group][half], _mm256_set1_ps(below), sum);
            }
        }
    }

    __m256i codes_[stripe_quads][tile_halves];
    __m256 scales_[How.groups][tile_halves];
    __m256 minimums_[How.groups][tile_halves];
};

}  // namespace moe::cpu::avx2
