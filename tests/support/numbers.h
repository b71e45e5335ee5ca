// Random inputs, and the measure by which results are compared.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "core/weight_type.h"

namespace moe::test {

using Random = std::mt19937;

std::vector<WeightType> all_weight_types();

std::vector<float> random_floats(Random& random, size_t count, float spread = 1, float mean = 0);

/// Rows as a file holds them, of random bits under scales that give values of about `spread`.
/// With `fill`, every byte but those scales has that value.
std::vector<std::byte> random_weights(Random& random, WeightType type, size_t rows, int columns, float spread,
                                      int fill = -1);

/// The values of a file's rows. The commonest types are decoded apart from `core/formats`, from the description of
/// GGUF's blocks. The others come from `unpack_row`, which `tests/program/formats_test.py` holds against ggml.
std::vector<double> decode_weights(WeightType type, std::span<const std::byte> bytes);

/// |actual - expected| / |expected|, in the Euclidean norm. Infinite if anything is not a number.
double relative_error(std::span<const float> actual, std::span<const double> expected);

}  // namespace moe::test
