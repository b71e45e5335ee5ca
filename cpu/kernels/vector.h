// The float vector of the instruction set being compiled.
#pragma once

#include <cstring>
#include <xsimd/xsimd.hpp>

#include "core/formats/floats.h"
#include "cpu/kernels/isa.h"

namespace moe::cpu::MOE_ISA {

using Floats = xsimd::batch<float>;
constexpr int lanes = Floats::size;

MOE_INLINE Floats load(const float* values) {
    return Floats::load_unaligned(values);
}

MOE_INLINE void store(float* values, Floats vector) {
    vector.store_unaligned(values);
}

/// Loads weights of a float format.
template <class Format>
MOE_INLINE Floats load_as(const std::byte* bytes) {
    if constexpr (std::is_same_v<Format, F32>) {
        return load(reinterpret_cast<const float*>(bytes));
    } else {
#if defined(__AVX512F__)
        const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
        return std::is_same_v<Format, F16> ? _mm512_cvtph_ps(halves)
                                           : _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
#elif defined(__AVX2__)
        const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
        return std::is_same_v<Format, F16> ? _mm256_cvtph_ps(halves)
                                           : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
#else
        float values[lanes];
        for (int lane = 0; lane < lanes; ++lane) {
            values[lane] = Format::value(TileRow<Format>{bytes, lane});
        }
        return load(values);
#endif
    }
}

/// Reads and writes one vector's worth of several arrays, at the same place in each.
template <bool Whole>
struct Cursor {
    int index;
    int count;

    /// Lanes past the end of the array are zero.
    MOE_INLINE Floats read(const float* array) const {
        if constexpr (Whole) {
            return load(array + index);
        } else {
            float values[lanes] = {};
            std::memcpy(values, array + index, count * sizeof(float));
            return load(values);
        }
    }

    MOE_INLINE void write(float* array, Floats vector) const {
        if constexpr (Whole) {
            store(array + index, vector);
        } else {
            float values[lanes];
            store(values, vector);
            std::memcpy(array + index, values, count * sizeof(float));
        }
    }
};

/// Calls `body(cursor)` along arrays of `count` values.
template <class Body>
MOE_INLINE void for_each_vector(int count, const Body& body) {
    int index = 0;
    for (; index + lanes <= count; index += lanes) {
        body(Cursor<true>{index, lanes});
    }
    if (index < count) {
        body(Cursor<false>{index, count - index});
    }
}

MOE_INLINE float sum_of(Floats vector) {
    float values[lanes];
    store(values, vector);
    for (int width = lanes / 2; width > 0; width /= 2) {
        for (int lane = 0; lane < width; ++lane) {
            values[lane] += values[lane + width];
        }
    }
    return values[0];
}

MOE_INLINE float max_of(Floats vector) {
    float values[lanes];
    store(values, vector);
    for (int width = lanes / 2; width > 0; width /= 2) {
        for (int lane = 0; lane < width; ++lane) {
            values[lane] = values[lane] > values[lane + width] ? values[lane] : values[lane + width];
        }
    }
    return values[0];
}

MOE_INLINE float dot(const float* left, const float* right, int count) {
    Floats sum(0);
    for_each_vector(count, [&](auto at) { sum = xsimd::fma(at.read(left), at.read(right), sum); });
    return sum_of(sum);
}

/// Beyond this, exp(-x) adds nothing to a float near 1, and its products would soon be subnormal, which is slow.
constexpr float negligible_exponent = 50;

MOE_INLINE Floats sigmoid(Floats values) {
    return Floats(1) /
           (Floats(1) + xsimd::exp(xsimd::clip(-values, Floats(-negligible_exponent), Floats(negligible_exponent))));
}

}  // namespace moe::cpu::MOE_ISA
