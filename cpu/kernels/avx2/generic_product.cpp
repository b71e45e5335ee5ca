// One kernel for any quantised format, which unpacks through the format's own header.
//
// `vpmaddubsw` wants one side unsigned. It gets the sizes of the codes, and their signs move over to the inputs.
#include <bit>

#include "cpu/kernels/avx2/panels.h"
#include "cpu/kernels/avx2/row_words.h"
#include "libmoe/core/formats/formats.h"

namespace moe::cpu::avx2 {
namespace {

constexpr int stripe_quads = ByteBlock::values / 4;
constexpr int step_stripes = WideBlock::values / ByteBlock::values;

/// The 32 columns of half a tile that meet one block of input. Formats that agree in these share their multiplying.
template <int Groups, int RunQuads, bool HasMinimum>
struct Stripe {
    static constexpr int group_quads = stripe_quads / Groups;

    __m256i codes[stripe_quads];
    __m256 scales[Groups];
    __m256 minimums[Groups];

    template <class Format>
    MOE_INLINE void unpack(const TileHalf<Format>& blocks, int stripe) {
        MOE_UNROLL
        for (int quad = 0; quad < stripe_quads; quad += 2) {
            const int first = stripe * stripe_quads + quad;
            if constexpr (requires { Format::octet(blocks, 0); }) {
                const Octet<Words> octet = Format::octet(blocks, first / 2);
                codes[quad] = octet.first.lanes;
                codes[quad + 1] = octet.second.lanes;
            } else {
                codes[quad] = Format::codes(blocks, first).lanes;
                codes[quad + 1] = Format::codes(blocks, first + 1).lanes;
            }
        }
        MOE_UNROLL
        for (int group = 0; group < Groups; ++group) {
            scales[group] = Format::scale(blocks, stripe * Groups + group);
            if constexpr (HasMinimum) {
                minimums[group] = Format::minimum(blocks, stripe * Groups + group);
            }
        }
    }

    /// sums[token] += this * the input's block. Products add up in 16 bits for a run of quads.
    template <int Tokens>
    MOE_INLINE void accumulate(const ByteBlock* const (&inputs)[Tokens], int block, __m256 (&sums)[Tokens]) const {
        MOE_UNROLL
        for (int group = 0; group < Groups; ++group) {
            __m256i runs[Tokens];
            __m256i totals[Tokens];
            MOE_UNROLL
            for (int step = 0; step < group_quads; ++step) {
                const __m256i four = codes[group * group_quads + step];
                const __m256i sizes = HasMinimum ? four : _mm256_abs_epi8(four);
                MOE_UNROLL
                for (int token = 0; token < Tokens; ++token) {
                    const __m256i input = broadcast_word(inputs[token][block].codes + 4 * (group * group_quads + step));
                    const __m256i product =
                        _mm256_maddubs_epi16(sizes, HasMinimum ? input : _mm256_sign_epi8(input, four));
                    runs[token] = step % RunQuads == 0 ? product : _mm256_add_epi16(runs[token], product);
                    settle(runs[token]);
                    if ((step + 1) % RunQuads == 0) {
                        const __m256i wide = _mm256_madd_epi16(runs[token], _mm256_set1_epi16(1));
                        totals[token] = step < RunQuads ? wide : _mm256_add_epi32(totals[token], wide);
                    }
                }
            }
            MOE_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                const ByteBlock& input = inputs[token][block];
                sums[token] =
                    _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals[token]), scales[group] * input.scale, sums[token]);
                if constexpr (HasMinimum) {
                    const float below = Groups == 1 ? input.sum : input.half_sums[group];
                    sums[token] = _mm256_fnmadd_ps(minimums[group], _mm256_set1_ps(below), sums[token]);
                }
            }
        }
    }
};

template <class Format>
constexpr int run_quads = std::min<int>(Format::group_values / 4,
                                        std::bit_floor(32767U / (2 * 127 * Format::peak_code)));

template <class Format>
using StripeOf = Stripe<ByteBlock::values / Format::group_values, run_quads<Format>, Format::has_minimum>;

/// Calls `visit(half, stripe, blocks, stripe within those)` for all of a step, and prefetches a later step meanwhile.
template <class Format, class Visit>
MOE_INLINE void for_each_stripe(const Step& step, const Visit& visit) {
    constexpr unsigned block_stripes = Format::block_values / ByteBlock::values;
    constexpr int stripe_bytes = tile_bytes<Format> / block_stripes;
    MOE_ROLLED
    for (unsigned stripe = 0; stripe < step.blocks * block_stripes; ++stripe) {
        prefetch_lines(step.ahead + stripe * stripe_bytes, 0, divide_up(stripe_bytes, tile_line_bytes));
        MOE_ROLLED
        for (int half = 0; half < tile_halves; ++half) {
            visit(half, stripe, TileHalf<Format>{step.tiles + stripe / block_stripes * tile_bytes<Format>, half},
                  static_cast<int>(stripe % block_stripes));
        }
    }
}

template <class Unpacked>
void accumulate_unpacked(const Unpacked (&stripes)[tile_halves][step_stripes], int count, const Product& product,
                         int first_block, PanelSums* sums) {
    for_each_group<register_tokens>(product.tokens, [&]<int Tokens>(int first) {
        const ByteBlock* inputs[Tokens];
        for (int token = 0; token < Tokens; ++token) {
            inputs[token] = reinterpret_cast<const ByteBlock*>(product.inputs[first + token]) + first_block;
        }
        MOE_ROLLED
        for (int half = 0; half < tile_halves; ++half) {
            __m256 running[Tokens] = {};
            MOE_ROLLED
            for (int stripe = 0; stripe < count; ++stripe) {
                stripes[half][stripe].accumulate(inputs, stripe, running);
            }
            for (int token = 0; token < Tokens; ++token) {
                sums[first + token].halves[half] += running[token];
            }
        }
    });
}

/// One token multiplies each stripe as it is unpacked. More of them share a step that is unpacked into the L1 cache.
template <class Format>
void accumulate_step(const Product& product, const Step& step, PanelSums* sums) {
    constexpr int block_stripes = Format::block_values / ByteBlock::values;
    const int first_block = step.first_block * block_stripes;
    if (product.tokens == 1) {
        const ByteBlock* const inputs[] = {reinterpret_cast<const ByteBlock*>(product.inputs[0]) + first_block};
        for_each_stripe<Format>(step, [&](int half, int stripe, const TileHalf<Format>& blocks, int within) {
            StripeOf<Format> unpacked;
            unpacked.unpack(blocks, within);
            __m256 sum[] = {sums->halves[half]};
            unpacked.accumulate(inputs, stripe, sum);
            sums->halves[half] = sum[0];
        });
        return;
    }
    StripeOf<Format> stripes[tile_halves][step_stripes];
    for_each_stripe<Format>(step, [&](int half, int stripe, const TileHalf<Format>& blocks, int within) {
        stripes[half][stripe].unpack(blocks, within);
    });
    accumulate_unpacked(stripes, step.blocks * block_stripes, product, first_block, sums);
}

}  // namespace

void multiply_generically(const Product& product) {
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (input_form(Format::type) == InputForm::byte_blocks) {
            multiply_panels<Format, accumulate_step<Format>>(product);
        }
    });
}

}  // namespace moe::cpu::avx2
