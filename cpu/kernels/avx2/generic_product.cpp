// One kernel for any quantised format.
#include "core/formats/formats.h"
#include "cpu/kernels/avx2/stripe.h"

namespace moe::cpu::avx2 {
namespace {

template <Method How>
void accumulate_unpacked(const UnpackedStripe<How>* stripes, int count, const Product& product, int first_block,
                         PanelSums* sums) {
    for_each_group<register_tokens>(product.tokens, [&]<int Tokens>(int first) {
        MOE_ROLLED
        for (int stripe = 0; stripe < count; ++stripe) {
            const ByteBlock* inputs[Tokens];
            for (int token = 0; token < Tokens; ++token) {
                inputs[token] =
                    reinterpret_cast<const ByteBlock*>(product.inputs[first + token]) + first_block + stripe;
            }
            accumulate_stripe<How>(stripes[stripe], inputs, sums + first);
            forget_memory();
        }
    });
}

/// One token multiplies each stripe as it is unpacked. More of them share a step that is unpacked into the L1 cache.
template <class Format>
void accumulate_step(const Product& product, const Step& step, PanelSums* sums) {
    constexpr int block_stripes = Format::block_values / ByteBlock::values;
    const int first_block = step.first_block * block_stripes;
    const TileIndices indices(Format{}, step.tiles);
    if (product.tokens == 1) {
        const ByteBlock* input = reinterpret_cast<const ByteBlock*>(product.inputs[0]) + first_block;
        PanelSums running = *sums;
        for_each_stripe<Format>(step, [&](int stripe, const std::byte* tile, int within) {
            constexpr Method how = lone_method_of<Format>();
            accumulate_stripe<how>(PackedStripe<how, Format>{tile, within, &indices}, {input + stripe}, &running);
        });
        *sums = running;
        return;
    }
    UnpackedStripe<method_of<Format>()> stripes[step_stripes];
    for_each_stripe<Format>(step, [&](int stripe, const std::byte* tile, int within) {
        stripes[stripe].template unpack<Format>({tile, within, &indices});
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
