// Weights of eight bits, as files hold them: reading FP8, and rounding to Q8_0.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace moe {

/// The value of each FP8 code. E4M3 has a sign, four bits of exponent with a bias of 7, and three of fraction.
/// There is no infinity; all ones is NaN.
extern const std::array<float, 256> e4m3_values;

/// False if there is an infinity, a NaN or a value beyond the range of Q8_0: no sound model has one.
bool is_storable(std::span<const float> values);

/// Writes GGUF's blocks. The values must fill whole blocks, and be `is_storable`.
void quantise_q8_0(std::span<const float> values, std::byte* blocks);

}  // namespace moe
