#include "core/formats/formats.h"
#include "cpu/kernels/strips.h"

namespace moe::cpu::MOE_ISA {
namespace {

constexpr ptrdiff_t prefetch_bytes = 2048;

template <class Format>
void multiply_panels(const Product& product) {
    const Matrix& weights = product.weights;
    const Strips<Format> panels = {weights.tiles, divide_up(weights.rows, tile_rows), weights.columns, tile_rows,
                                   static_cast<size_t>(weights.columns) * tile_rows};
    const auto* inputs = reinterpret_cast<const float* const*>(product.inputs);
    for (int panel = product.first_panel; panel < product.end_panel; ++panel) {
        for_each_group<strip_group_rows>(product.tokens, [&]<int Count>(int first) {
            Floats sums[Count][strip_vectors];
            std::fill_n(sums[0], strip_vectors, Floats(0));
            for (int token = 1; token < Count; ++token) {
                std::copy_n(sums[0], strip_vectors, sums[token]);
            }
            accumulate_strip(inputs + first, panels, panel, prefetch_bytes, sums);
            MOE_UNROLL
            for (int token = 0; token < Count; ++token) {
                float values[tile_rows];
                MOE_UNROLL
                for (int part = 0; part < strip_vectors; ++part) {
                    store(values + part * lanes, sums[token][part]);
                }
                write_panel(product, panel, first + token, values);
            }
        });
    }
}

}  // namespace

void multiply_floats(const Product& product) {
    with_format(product.weights.type, [&]<class Format>(Format) {
        if constexpr (!Format::quantised) {
            multiply_panels<Format>(product);
        }
    });
}

}  // namespace moe::cpu::MOE_ISA
