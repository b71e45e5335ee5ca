// The one float product, which serves float weights, attention and the delta rule.
//
// The right-hand matrix is read in strips 16 columns wide. Several rows of the left-hand one meet a strip at once:
// their values are broadcast, and all their sums stay in registers.
#pragma once

#include "cpu/kernels/vector.h"

namespace moe::cpu::MOE_ISA {

constexpr int strip_columns = tile_rows;
constexpr int strip_vectors = strip_columns / lanes;
constexpr int strip_group_rows = std::min(8, 12 / strip_vectors);

template <class Format>
struct Strips {
    const void* data;
    int count;
    int depth;            ///< lines of 16 values in a strip
    size_t line_stride;   ///< in values
    size_t strip_stride;  ///< in values

    MOE_INLINE const std::byte* line(int strip, int index) const {
        return static_cast<const std::byte*>(data) + (strip * strip_stride + index * line_stride) * Format::block_bytes;
    }
};

/// A row-major matrix whose width is a multiple of 16.
MOE_INLINE Strips<F32> strips_of(ConstRows matrix) {
    return {matrix.data, matrix.width / strip_columns, matrix.count, static_cast<size_t>(matrix.stride), strip_columns};
}

/// sums += rows * strip. With each line it prefetches `prefetch_bytes` further on, unless that is 0.
template <int Count, class Format>
MOE_INLINE void accumulate_strip(const float* const* rows, const Strips<Format>& strips, int strip,
                                 ptrdiff_t prefetch_bytes, Floats (&sums)[Count][strip_vectors]) {
    const std::byte* line = strips.line(strip, 0);
    const size_t line_bytes = strips.line_stride * Format::block_bytes;
#pragma GCC unroll 2
    for (ptrdiff_t index = 0; index < strips.depth; ++index, line += line_bytes) {
        if (prefetch_bytes != 0) {
            prefetch(line + prefetch_bytes);
        }
        Floats right[strip_vectors];
        MOE_UNROLL
        for (int part = 0; part < strip_vectors; ++part) {
            right[part] = load_as<Format>(line + part * lanes * Format::block_bytes);
        }
        MOE_UNROLL
        for (int row = 0; row < Count; ++row) {
            const Floats left(rows[row][index]);
            MOE_UNROLL
            for (int part = 0; part < strip_vectors; ++part) {
                sums[row][part] = xsimd::fma(left, right[part], sums[row][part]);
            }
        }
    }
}

/// result = keep * result + left * right, with a factor in `keep` for each row. Null keeps nothing.
template <class Format>
void multiply_strips(ConstRows left, const Strips<Format>& right, const float* keep, Rows result) {
    for (int strip = 0; strip < right.count; ++strip) {
        float* corner = result.data + strip * strip_columns;
        for_each_group<strip_group_rows>(left.count, [&]<int Count>(int first) {
            const float* rows[Count];
            Floats sums[Count][strip_vectors];
            MOE_UNROLL
            for (int row = 0; row < Count; ++row) {
                rows[row] = left[first + row];
                MOE_UNROLL
                for (int part = 0; part < strip_vectors; ++part) {
                    const float* old = corner + (first + row) * result.stride + part * lanes;
                    sums[row][part] = keep == nullptr ? Floats(0) : load(old) * keep[first + row];
                }
            }
            accumulate_strip(rows, right, strip, 0, sums);
            MOE_UNROLL
            for (int row = 0; row < Count; ++row) {
                MOE_UNROLL
                for (int part = 0; part < strip_vectors; ++part) {
                    store(corner + (first + row) * result.stride + part * lanes, sums[row][part]);
                }
            }
        });
    }
}

}  // namespace moe::cpu::MOE_ISA
