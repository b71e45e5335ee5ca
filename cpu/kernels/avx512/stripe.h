// 32 columns of a tile of any quantised format, unpacked through the format's own header, times some tokens.
#pragma once

#include "cpu/kernels/avx512/row_words.h"

namespace moe::cpu::avx512 {

/// `vpdpbusd` sums in 32 bits, so the codes of every format can be raised until none is negative.
template <int Groups>
class RaisedStripe {
public:
    template <class Format>
    MOE_INLINE void unpack(const std::byte* tile, int index) {
        constexpr int rise = Format::has_minimum ? 0 : Format::peak_code;
        const WholeTile<Format> blocks = {tile};
        MOE_UNROLL
        for (int octet = 0; octet < stripe_octets; ++octet) {
            const auto both = read_octet<Format>(blocks, index, octet);
            codes_[2 * octet] = each_more(both.first, rise).lanes;
            codes_[2 * octet + 1] = each_more(both.second, rise).lanes;
        }
        MOE_UNROLL
        for (int group = 0; group < Groups; ++group) {
            scales_[group] = Format::scale(blocks, index * Groups | group);
            if constexpr (Format::has_minimum) {
                minimums_[group] = Format::minimum(blocks, index * Groups | group);
            } else {
                minimums_[group] = scales_[group] * static_cast<float>(rise);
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
                const __m512i codes = codes_[quad];
                MOE_UNROLL
                for (int token = 0; token < Tokens; ++token) {
                    add_quad_product(totals[token], codes, tokens.inputs[token][block].codes + 4 * quad);
                }
            }
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                const ByteBlock& input = tokens.inputs[token][block];
                const __m512 input_sum = _mm512_set1_ps(Groups == 1 ? input.sum : input.half_sums[group]);
                __m512& sum = tokens.sums[token];
                sum = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[token]), scales_[group] * input.scale, sum);
                sum = _mm512_fnmadd_ps(minimums_[group], input_sum, sum);
            }
        }
    }

private:
    __m512i codes_[stripe_quads];
    __m512 scales_[Groups];
    __m512 minimums_[Groups];
};

}  // namespace moe::cpu::avx512
