// 32 columns of a tile of any quantised format, unpacked through the format's own header, times some tokens.
#pragma once

#include <array>

#include "cpu/kernels/avx512/codebooks.h"

namespace moe::cpu::MOE_ISA {

/// Fewer cost IQ2_XS a tenth of its speed, and eight run out of registers (measured, on Zen 5).
constexpr int unrolled_stripes = 4;

/// `vpdpbusd` sums in 32 bits, so the codes of every format can be raised until none is negative.
template <int Groups>
class RaisedStripe {
public:
    template <class Format>
    MOE_INLINE void unpack(const std::byte* tile, int index) {
        constexpr int rise = Format::has_minimum ? 0 : Format::peak_code;
        const WholeTile<Format> blocks = {tile};
        // All are read before any is stored, since a store would keep the compiler from sharing their work.
        const std::array octets = {read_octet<Format>(blocks, index, 0), read_octet<Format>(blocks, index, 1),
                                   read_octet<Format>(blocks, index, 2), read_octet<Format>(blocks, index, 3)};
        MOE_UNROLL
        for (int octet = 0; octet < stripe_octets; ++octet) {
            codes_[2 * octet] = each_more(octets[octet].first, rise).lanes;
            codes_[2 * octet + 1] = each_more(octets[octet].second, rise).lanes;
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

/// sum += one stripe times one token. Signs that a format keeps apart go to the inputs, so nothing need be raised.
template <class Format>
MOE_INLINE void accumulate_alone(const std::byte* tile, int index, TokenGroup<ByteBlock, 1>& token, ptrdiff_t block) {
    constexpr int groups = ByteBlock::values / Format::group_values;
    const WholeTile<Format> blocks = {tile};
    if constexpr (std::is_same_v<decltype(Format::codes(blocks, 0)), Signed>) {
        const ByteBlock& input = token.inputs[0][block];
        MOE_UNROLL
        for (int group = 0; group < groups; ++group) {
            __m512i total = _mm512_setzero_si512();
            MOE_UNROLL
            for (int quad = group * stripe_quads / groups; quad < (group + 1) * stripe_quads / groups; ++quad) {
                const auto [first, second] = Format::octet(blocks, index, quad / 2);
                const Signed& codes = quad % 2 == 0 ? first : second;
                add_quad_product(total, codes.sizes,
                                 negated_where(codes.is_negative, broadcast_to_rows(input.codes + 4 * quad)).lanes);
            }
            token.sums[0] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(total),
                                            Format::scale(blocks, index * groups | group) * input.scale, token.sums[0]);
        }
    } else {
        RaisedStripe<groups> stripe;
        stripe.template unpack<Format>(tile, index);
        stripe.accumulate(token, block);
    }
}

template <int Groups>
void accumulate_stripes(const RaisedStripe<Groups>* stripes, int count, const Product& product, int first_block,
                        PanelSums* sums) {
    for_each_token_group<ByteBlock>(product, first_block, sums, [&](auto& tokens, int) {
        MOE_ROLLED
        for (ptrdiff_t stripe = 0; stripe < count; ++stripe) {
            stripes[stripe].accumulate(tokens, stripe);
        }
    });
}

/// One token multiplies each stripe in registers. More of them share a step that is unpacked into the L1 cache.
template <class Format>
void accumulate_generic_step(const Product& product, const Step& step, PanelSums* sums) {
    constexpr int block_stripes = Format::block_values / ByteBlock::values;
    using Stripe = RaisedStripe<ByteBlock::values / Format::group_values>;
    if (product.tokens == 1) {
        TokenGroup<ByteBlock, 1> token(product, 0, step.first_block * block_stripes, sums);
        for_each_stripe<Format, unrolled_stripes>(
            step, [&](int index, const std::byte* tile, int within)
                      __attribute__((always_inline)) { accumulate_alone<Format>(tile, within, token, index); });
        token.store(sums);
        return;
    }
    Stripe stripes[step_stripes];
    for_each_stripe<Format, unrolled_stripes>(
        step, [&](int stripe, const std::byte* tile, int within)
                  __attribute__((always_inline)) { stripes[stripe].template unpack<Format>(tile, within); });
    accumulate_stripes(stripes, step.blocks * block_stripes, product, step.first_block * block_stripes, sums);
}

}  // namespace moe::cpu::MOE_ISA
