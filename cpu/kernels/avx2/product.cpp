// The formats that have kernels of their own.
#include "cpu/kernels/avx2/k_product.h"

namespace moe::cpu::avx2 {
namespace {

/// Q8_0 has signed codes, which `vpmaddubsw` cannot take, so it multiplies in 16 bits. A code in the upper byte of a
/// 16-bit lane stands for 256 times its value, and 32 products of those with 12-bit inputs just fit in 32 bits.
template <int Tokens>
MOE_INLINE void accumulate_q8_0(const std::byte* tile, const std::byte* const* rows, int block, PanelSums* sums) {
    const auto input = [&](int token) { return reinterpret_cast<const NarrowBlock*>(rows[token]) + block; };
    const auto codes_of = [&](int pair, int half) {
        const __m256i word = load_word(tile, pair / 2, half);
        return pair % 2 == 0 ? _mm256_slli_epi16(word, 8) : _mm256_and_si256(word, _mm256_set1_epi16(-256));
    };
    __m256i totals[Tokens][tile_halves];
    MOE_UNROLL
    for (int pair = 0; pair < NarrowBlock::values / 2; ++pair) {
        const __m256i codes[tile_halves] = {codes_of(pair, 0), codes_of(pair, 1)};
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            const __m256i two = broadcast_word(input(token)->codes + 2 * pair);
            MOE_UNROLL
            for (int half = 0; half < tile_halves; ++half) {
                const __m256i product = _mm256_madd_epi16(codes[half], two);
                totals[token][half] = pair == 0 ? product : _mm256_add_epi32(totals[token][half], product);
                settle(totals[token][half]);
            }
        }
    }
    MOE_UNROLL
    for (int half = 0; half < tile_halves; ++half) {
        const __m256 factor = load_half_field<Q80>(tile, half) * (1.0F / 256);
        MOE_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            __m256& sum = sums[token].halves[half];
            sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals[token][half]), factor * _mm256_set1_ps(input(token)->scale),
                                  sum);
        }
    }
}

template <class Format>
void accumulate_step(const Product& product, const Step& step, PanelSums* sums) {
    constexpr int tile_lines = divide_up(tile_bytes<Format>, tile_line_bytes);
    const TileScales<Format> scales(step.tiles);
    const PackedCodes<Format> packed = {step.tiles};
    if (product.tokens <= register_tokens) {
        with_constant<register_tokens>(product.tokens, [&]<int Tokens>() {
            accumulate_tile<Tokens, tile_lines>(packed, scales, product.inputs, step.first_block, step.ahead, sums);
        });
        return;
    }
    // There are at least two groups of tokens, and each prefetches half a tile.
    constexpr int group_lines = divide_up(tile_lines, 2);
    const UnpackedCodes unpacked(packed);
    for_each_group<register_tokens>(product.tokens, [&]<int Tokens>(int first) {
        accumulate_tile<Tokens, group_lines>(unpacked, scales, product.inputs + first, step.first_block,
                                             step.ahead + (first > 0 ? group_lines * tile_line_bytes : 0),
                                             sums + first);
    });
}

template <>
void accumulate_step<Q80>(const Product& product, const Step& step, PanelSums* sums) {
    for_each_group<register_tokens>(product.tokens, [&]<int Tokens>(int first) {
        for (int index = 0; index < step.blocks; ++index) {
            if (first == 0) {
                step.ahead.prefetch_piece<tile_bytes<Q80>>(index);
            }
            accumulate_q8_0<Tokens>(step.tiles + index * tile_bytes<Q80>, product.inputs + first,
                                    step.first_block + index, sums + first);
        }
    });
}

}  // namespace

void multiply_quantised(const Product& product) {
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (input_form(Format::type) == InputForm::byte_blocks) {
            multiply_generically(product);
        } else if constexpr (Format::quantised) {
            multiply_panels<Format, accumulate_step<Format>>(product);
        }
    });
}

}  // namespace moe::cpu::avx2
