// The kernels of one instruction set. Their sources are compiled once for each set, with MOE_ISA as its name, and
// the namespace keeps the linker from handing an old CPU a newer copy of an inline function.
#pragma once

#include "cpu/kernels/kernels.h"

#define MOE_INLINE inline __attribute__((always_inline))
#define MOE_UNROLL _Pragma("GCC unroll 16")
#define MOE_ROLLED _Pragma("GCC unroll 1")

namespace moe::cpu::MOE_ISA {

/// A block of inputs below this rounds to zeros, since `peak_code` / peak could overflow.
constexpr float smallest_peak = 1e-35F;

// Written for each instruction set, in its folder.
void round_input(InputForm form, const float* values, int count, std::byte* blocks);
void multiply_quantised(const Product& product);

// Written once, over `vector.h`.
void multiply_floats(const Product& product);
void normalise(const float* input, const Norm& norm, float* output);
void add(float* target, const float* addend, float scale, int count);
void gate(const float* values, const float* gates, Activation activation, float scale, int count, float* output);
void to_halves(const float* values, int count, uint16_t* halves);
void convolve(const float* const* inputs, const float* weights, int weight_stride, int taps, int count, float* output);
void attend(const Attention& attention, const AttentionTile& tile, KernelScratch& scratch, PartialAttention& result);
void delta_rule(const DeltaRule& rule, const Run& run, int value_head, KernelScratch& scratch);
void attend_to_rows(const RowAttention& attention, const RowTile& tile, KernelScratch& scratch, PartialRows& result);
void score_index(const IndexSearch& search, int token, const std::byte* keys, int count, KernelScratch& scratch,
                 float* scores);

enum class Cache { l2 = 2, l1 = 3 };

template <Cache Level = Cache::l1>
MOE_INLINE void prefetch(const void* address) {
    __builtin_prefetch(address, 0, static_cast<int>(Level));
    asm volatile("");  // GCC takes a function that only prefetches to have no effect, and drops its calls.
}

/// Calls `body.template operator()<count>()`, for a `count` from 1 to `Limit`.
template <int Limit, class Body>
MOE_INLINE void with_constant(int count, const Body& body) {
    if (count == Limit) {
        body.template operator()<Limit>();
    } else if constexpr (Limit > 1) {
        with_constant<Limit - 1>(count, body);
    }
}

/// Cuts `count` into the fewest groups of at most `Limit`, as even as can be, and calls
/// `body.template operator()<size>(first)` for each.
template <int Limit, class Body>
MOE_INLINE void for_each_group(int count, const Body& body) {
    int first = 0;
    for (int groups = divide_up(count, Limit); groups > 0; --groups) {
        const int size = count - first > (Limit - 1) * groups ? Limit : divide_up(count - first, groups);
        with_constant<Limit>(size, [&]<int Size>() { body.template operator()<Size>(first); });
        first += size;
    }
}

/// Hands a panel's sums to one token of a product.
MOE_INLINE void write_panel(const Product& product, int panel, int token, const float* __restrict sums) {
    float* __restrict output = product.outputs[token] + panel * tile_rows;
    const auto write = [&](int rows) {
        for (int row = 0; row < rows; ++row) {
            output[row] = product.accumulate ? output[row] + sums[row] : sums[row];
        }
    };
    const int rows_left = product.weights.rows - panel * tile_rows;
    if (rows_left >= tile_rows) {
        write(tile_rows);
    } else {
        write(rows_left);
    }
}

}  // namespace moe::cpu::MOE_ISA
