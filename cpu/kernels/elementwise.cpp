#include <cmath>

#include "cpu/kernels/vector.h"

namespace moe::cpu::MOE_ISA {

void normalise(const float* input, const Norm& norm, float* output) {
    const float scale = 1 / std::sqrt(dot(input, input, norm.width) / static_cast<float>(norm.width) + norm.epsilon);
    const float* weights = norm.weights;
    for_each_vector(norm.width, [&](auto at) { at.write(output, at.read(input) * scale * at.read(weights)); });
}

void add(float* target, const float* addend, float scale, int count) {
    for_each_vector(count,
                    [&](auto at) { at.write(target, xsimd::fma(at.read(addend), Floats(scale), at.read(target))); });
}

void gate(const float* values, const float* gates, Activation activation, float scale, int count, float* output) {
    const Floats limit(activation.kind == Activation::clamped_silu ? clamped_silu_limit : activation.limit);
    // Written with `select`, so that a NaN stays one.
    const auto at_most = [&](Floats value) { return xsimd::select(value > limit, limit, value); };
    if (activation.kind == Activation::limited_gate || activation.kind == Activation::limited_silu) {
        for_each_vector(count, [&](auto at) {
            const Floats given = at.read(gates);
            const Floats opening = activation.kind == Activation::limited_gate ? at_most(given) : given;
            at.write(output, -at_most(-at_most(at.read(values))) * at_most(opening * sigmoid(opening)) * scale);
        });
        return;
    }
    if (activation.kind == Activation::clamped_silu) {
        for_each_vector(count, [&](auto at) {
            const Floats opening = at_most(at.read(gates));
            const Floats value = -at_most(-at_most(at.read(values)));
            at.write(output, (value + 1.0F) * (opening * scale) * sigmoid(opening * clamped_silu_slope));
        });
        return;
    }
    if (activation.kind == Activation::gelu) {
        for_each_vector(count, [&](auto at) {
            const Floats opening = at.read(gates);
            const Floats argument = opening * gelu_slope * (opening * opening * gelu_cubic + 1.0F);
            at.write(output, at.read(values) * (opening * scale) * sigmoid(argument));
        });
        return;
    }
    for_each_vector(count, [&](auto at) {
        const Floats opening = at.read(gates);
        const Floats factor = activation.kind == Activation::silu ? opening * scale : Floats(scale);
        at.write(output, at.read(values) * factor * sigmoid(opening));
    });
}

void to_halves(const float* values, int count, uint16_t* halves) {
    int index = 0;
#ifdef __F16C__
    for (; index + 8 <= count; index += 8) {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + index),
                         _mm256_cvtps_ph(_mm256_loadu_ps(values + index), _MM_FROUND_TO_NEAREST_INT));
    }
#endif
    for (; index < count; ++index) {
        halves[index] = float_to_half(values[index]);
    }
}

void convolve(const float* const* inputs, const float* weights, int weight_stride, int taps, int count, float* output) {
    for_each_vector(count, [&](auto at) {
        Floats sum(0);
        for (int tap = 0; tap < taps; ++tap) {
            sum = xsimd::fma(at.read(inputs[tap]), at.read(weights + tap * weight_stride), sum);
        }
        at.write(output, sum * sigmoid(sum));
    });
}

}  // namespace moe::cpu::MOE_ISA
