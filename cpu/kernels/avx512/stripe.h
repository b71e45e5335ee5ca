// 32 columns of a tile of any quantised format, unpacked as for AVX2, times many tokens.
#pragma once

#include "cpu/kernels/avx2/stripe.h"
#include "cpu/kernels/avx512/lines.h"

namespace moe::cpu::avx512 {

/// `vpdpbusd` sums in 32 bits, so the codes of every format can be raised until none is negative.
template <int Groups>
class RaisedStripe {
public:
    template <class Format>
    MOE_INLINE void unpack(const std::byte* tile, int index) {
        const PackedStripe<Method{Unsigning::by_minimum, Groups, 1}, Format> packed = {tile, index};
        MOE_UNROLL
        for (int half = 0; half < tile_halves; ++half) {
            MOE_UNROLL
            for (int octet = 0; octet < stripe_octets; ++octet) {
                const auto both = packed.codes(octet, half);
                codes_[2 * octet][half] = both.first.lanes;
                codes_[2 * octet + 1][half] = both.second.lanes;
            }
            MOE_UNROLL
            for (int group = 0; group < Groups; ++group) {
                const auto scales = packed.scales(group, half);
                scales_[group][half] = scales.scale;
                minimums_[group][half] = scales.minimum;
            }
        }
    }

    template <int Tokens>
    MOE_INLINE void accumulate(TokenGroup<ByteBlock, Tokens>& tokens, ptrdiff_t block) const {
        constexpr int group_quads = stripe_quads / Groups;
        MOE_UNROLL
        for (int group = 0; group < Groups; ++group) {
            __m512i totals[Tokens] = {};
            MOE_UNROLL
            for (int quad = group * group_quads; quad < (group + 1) * group_quads; ++quad) {
                const __m512i codes = line_of(codes_[quad]);
                MOE_UNROLL
                for (int token = 0; token < Tokens; ++token) {
                    add_quad_product(totals[token], codes, tokens.inputs[token][block].codes + 4 * quad);
                }
            }
            const __m512 scale = line_of(scales_[group]);
            const __m512 minimum = line_of(minimums_[group]);
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                const ByteBlock& input = tokens.inputs[token][block];
                __m512& sum = tokens.sums[token];
                sum = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[token]), scale * input.scale, sum);
                sum = _mm512_fnmadd_ps(minimum, _mm512_set1_ps(Groups == 1 ? input.sum : input.half_sums[group]), sum);
            }
        }
    }

private:
    alignas(tile_line_bytes) __m256i codes_[stripe_quads][tile_halves];
    __m256 scales_[Groups][tile_halves];
    __m256 minimums_[Groups][tile_halves];
};

}  // namespace moe::cpu::avx512
