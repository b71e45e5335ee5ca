// Quantised products for CPUs with VNNI.
#include "cpu/kernels/avx512/k_product.h"
#include "cpu/kernels/avx512/stripe.h"

namespace moe::cpu::MOE_ISA {
namespace {

template <class Format>
void accumulate_k_step(const Product& product, const Step& step, PanelSums* sums) {
    constexpr int lines = divide_up(tile_bytes<Format>, tile_line_bytes);
    if (product.tokens == 1) {
        TokenGroup<WideBlock, 1> token(product, 0, step.first_block, sums);
        KTile<Format, PackedLines>(step.tiles).template accumulate<lines>(token, step.ahead);
        token.store(sums);
        return;
    }
    const KTile<Format, UnpackedLines> tile(step.tiles);
    for_each_token_group<WideBlock>(product, step.first_block, sums, [&](auto& tokens, int first) {
        if (first == 0) {
            tile.template accumulate<lines>(tokens, step.ahead);
        } else {
            tile.template accumulate<0>(tokens, step.ahead);
        }
    });
}

/// As for AVX2, a code in the upper byte of a 16-bit lane stands for 256 times its value.
template <int Tokens>
MOE_INLINE void accumulate_q8_0(const std::byte* tile, TokenGroup<NarrowBlock, Tokens>& tokens, ptrdiff_t block) {
    __m512i totals[Tokens] = {};
    MOE_UNROLL
    for (int pair = 0; pair < NarrowBlock::values / 2; ++pair) {
        const __m512i word = _mm512_loadu_si512(tile + pair / 2 * tile_line_bytes);
        const __m512i codes = pair % 2 == 0 ? _mm512_slli_epi16(word, 8) : word & _mm512_set1_epi16(-256);
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            add_pair_product(totals[token], codes, tokens.inputs[token][block].codes + 2 * pair);
        }
    }
    const __m512 factor = _mm512_cvtph_ps(load_bytes(tile + tile_words<Q80> * tile_line_bytes)) * (1.0F / 256);
    MOE_UNROLL
    for (int token = 0; token < Tokens; ++token) {
        tokens.sums[token] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[token]),
                                             factor * tokens.inputs[token][block].scale, tokens.sums[token]);
    }
}

void accumulate_q8_0_step(const Product& product, const Step& step, PanelSums* sums) {
    for_each_token_group<NarrowBlock>(product, step.first_block, sums, [&](auto& tokens, int first) {
        for (ptrdiff_t index = 0; index < step.blocks; ++index) {
            if (first == 0) {
                step.ahead.prefetch_piece<tile_bytes<Q80>>(index);
            }
            accumulate_q8_0(step.tiles + index * tile_bytes<Q80>, tokens, index);
        }
    });
}

}  // namespace

void multiply_quantised(const Product& product) {
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (input_form(Format::type) == InputForm::wide_blocks) {
            multiply_panels<Format, accumulate_k_step<Format>>(product);
        } else if constexpr (input_form(Format::type) == InputForm::narrow_blocks) {
            multiply_panels<Format, accumulate_q8_0_step>(product);
        } else if constexpr (Format::quantised) {
            multiply_panels<Format, accumulate_generic_step<Format>>(product);
        }
    });
}

}  // namespace moe::cpu::MOE_ISA
