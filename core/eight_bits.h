// Weights of eight bits or fewer, as files hold them: reading FP8 and FP4, and rounding to Q8_0 and MXFP4.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace moe {

/// The value of each FP8 code. E4M3 has a sign, four bits of exponent with a bias of 7, and three of fraction.
/// There is no infinity; all ones is NaN.
extern const std::array<float, 256> e4m3_values;
/// Likewise of each FP4 code.
constexpr std::array<float, 16> e2m1_values = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

/// False if there is an infinity, a NaN or a value beyond the range of Q8_0: no sound model has one.
bool is_storable(std::span<const float> values);

/// Writes GGUF's blocks. The values must fill whole blocks, and be `is_storable`.
void quantise_q8_0(std::span<const float> values, std::byte* blocks);
/// Likewise. Values that came from MXFP4 lose nothing.
void quantise_mxfp4(std::span<const float> values, std::byte* blocks);

}  // namespace moe
