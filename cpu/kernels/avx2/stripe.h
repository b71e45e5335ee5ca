// 32 columns of a tile of any quantised format, unpacked through the format's own header, times a block of inputs.
#pragma once

#include <bit>

#include "cpu/kernels/avx2/codebooks.h"

namespace moe::cpu::avx2 {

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

/// What is added to a format's codes.
template <Method How, class Format>
constexpr int rise = How.unsigning == Unsigning::by_offset                         ? 64
                     : How.unsigning == Unsigning::by_input || Format::has_minimum ? 0
                                                                                   : Format::peak_code;

/// For one token, signs that a format keeps apart go straight to the inputs.
template <class Format>
constexpr Method lone_method_of() {
    constexpr Method usual = method_of<Format>();
    using Codes = decltype(Format::codes(TileHalf<Format>{}, 0));
    return std::is_same_v<Codes, Signed> ? Method{Unsigning::by_input, usual.groups, usual.run_quads} : usual;
}

MOE_INLINE __m256i signed_products(Words codes, __m256i inputs) {
    return _mm256_maddubs_epi16(_mm256_abs_epi8(codes.lanes), _mm256_sign_epi8(inputs, codes.lanes));
}

MOE_INLINE __m256i signed_products(const Signed& codes, __m256i inputs) {
    return _mm256_maddubs_epi16(codes.sizes, _mm256_sign_epi8(inputs, codes.signs));
}

/// One token's sums for half a tile, within one group.
template <Method How>
struct GroupSum {
    static constexpr int group_quads = stripe_quads / How.groups;

    template <class Codes>
    MOE_INLINE void add(int quad, const Codes& codes, const ByteBlock& input) {
        const __m256i four = broadcast_word(input.codes + 4 * quad);
        __m256i sum = How.unsigning == Unsigning::by_input ? signed_products(codes, four)
                                                           : _mm256_maddubs_epi16(codes.lanes, four);
        if (quad % How.run_quads > 0) {
            sum = _mm256_add_epi16(run, sum);
        } else if (How.unsigning == Unsigning::by_offset) {
            sum = _mm256_add_epi16(broadcast_word(input.offsets[quad / 2]), sum);
        }
        if ((quad + 1) % How.run_quads == 0) {
            sum = _mm256_madd_epi16(sum, _mm256_set1_epi16(1));
            sum = total = quad % group_quads < How.run_quads ? sum : _mm256_add_epi32(total, sum);
        }
        run = sum;
        settle(sum);
    }

    __m256i run;
    __m256i total;
};

/// The scale and minimum of one group, for half a tile.
template <Method How>
struct GroupScales {
    template <class Format>
    MOE_INLINE static GroupScales read(const TileHalf<Format>& blocks, int stripe, int group) {
        const __m256 scale = Format::scale(blocks, stripe * How.groups | group);
        if constexpr (Format::has_minimum) {
            return {scale, Format::minimum(blocks, stripe * How.groups | group)};
        } else {
            return {scale, scale * static_cast<float>(rise<How, Format>)};
        }
    }

    MOE_INLINE void add(int group, __m256i total, const ByteBlock& input, __m256& sum) const {
        sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(total), scale * input.scale, sum);
        if constexpr (How.unsigning == Unsigning::by_minimum) {
            sum = _mm256_fnmadd_ps(minimum, _mm256_set1_ps(How.groups == 1 ? input.sum : input.half_sums[group]), sum);
        }
    }

    __m256 scale;
    __m256 minimum;
};

/// A stripe that is read where it lies.
template <Method How, class Format>
struct PackedStripe {
    MOE_INLINE auto codes(int octet, int half) const {
        const auto both = read_octet<Format>(TileHalf<Format>{tile, half, indices}, index, octet);
        if constexpr (rise<How, Format> == 0) {
            return both;
        } else {
            return octet_of(each_more(both.first, rise<How, Format>), each_more(both.second, rise<How, Format>));
        }
    }
    MOE_INLINE GroupScales<How> scales(int group, int half) const {
        return GroupScales<How>::read(TileHalf<Format>{tile, half, indices}, index, group);
    }

    const std::byte* tile;
    int index;
    const TileIndices* indices;
};

/// A stripe in the L1 cache, for when several tokens will read it.
template <Method How>
class UnpackedStripe {
public:
    template <class Format>
    MOE_INLINE void unpack(const PackedStripe<How, Format>& packed) {
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int octet = 0; octet < stripe_octets; ++octet) {
                const auto both = packed.codes(octet, half);
                codes_[octet][half] = {both.first, both.second};
            }
            MOE_UNROLL
            for (int group = 0; group < How.groups; ++group) {
                scales_[group][half] = packed.scales(group, half);
            }
        }
    }

    MOE_INLINE const Octet<Words>& codes(int octet, int half) const { return codes_[octet][half]; }
    MOE_INLINE const GroupScales<How>& scales(int group, int half) const { return scales_[group][half]; }

private:
    Octet<Words> codes_[stripe_octets][tile_halves];
    GroupScales<How> scales_[How.groups][tile_halves];
};

/// sums[token] += the stripe * the token's block
template <Method How, int Tokens, class Stripe>
MOE_INLINE void accumulate_stripe(const Stripe& stripe, const ByteBlock* const (&inputs)[Tokens], PanelSums* sums) {
    constexpr int group_octets = stripe_octets / How.groups;
    MOE_UNROLL
    for (int group = 0; group < How.groups; ++group) {
        GroupSum<How> group_sums[Tokens][tile_halves];
        const auto add_quad = [&](int quad, const auto& upper, const auto& lower) __attribute__((always_inline)) {
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                group_sums[token][0].add(quad, upper, *inputs[token]);
                group_sums[token][1].add(quad, lower, *inputs[token]);
            }
        };
        MOE_UNROLL
        for (int octet = group * group_octets; octet < (group + 1) * group_octets; ++octet) {
            const auto& upper = stripe.codes(octet, 0);
            const auto& lower = stripe.codes(octet, 1);
            add_quad(2 * octet, upper.first, lower.first);
            add_quad(2 * octet + 1, upper.second, lower.second);
        }
        MOE_UNROLL
        for (int index = 0; index < Tokens * tile_halves; ++index) {
            const int token = index / tile_halves;
            const int half = index % tile_halves;
            stripe.scales(group, half)
                .add(group, group_sums[token][half].total, *inputs[token], sums[token].halves[half]);
        }
    }
}

}  // namespace moe::cpu::avx2
