// The IQ formats' products once more, for CPUs that can permute bytes: Ice Lake, Zen 4 and later.
#include "core/formats/formats.h"
#include "cpu/kernels/avx512/stripe.h"

namespace moe::cpu::MOE_ISA {

bool multiply_by_codebook(const Product& product) {
    bool has_codebook = false;
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (requires(WholeTile<Format> blocks) { Format::octet(blocks, 0, 0); }) {
            multiply_panels<Format, accumulate_generic_step<Format>>(product);
            has_codebook = true;
        }
    });
    return has_codebook;
}

}  // namespace moe::cpu::MOE_ISA
