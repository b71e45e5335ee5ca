#include <doctest/doctest.h>

#include <cmath>

#include "core/host_device.h"
#include "core/packing.h"
#include "tests/support/numbers.h"

namespace moe::test {
namespace {

constexpr uint16_t half_infinity = 0x7c00;

/// By the definition of IEEE 754's binary16.
double value_of_half(int half) {
    const int exponent = half >> 10;
    const int fraction = half & 1023;
    return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST_CASE("every half converts exactly, and floats round to the nearest, ties to even") {
    for (uint16_t half = 0; half < half_infinity; ++half) {
        const auto value = static_cast<float>(value_of_half(half));
        const auto middle = static_cast<float>((value_of_half(half) + value_of_half(half + 1)) / 2);
        REQUIRE(half_to_float(half) == value);
        REQUIRE(half_to_float(half | 0x8000) == -value);
        REQUIRE(float_to_half(-value) == (half | 0x8000));
        REQUIRE(float_to_half(std::nextafter(middle, 0.0F)) == half);
        REQUIRE(float_to_half(middle) == half + half % 2);
        REQUIRE(float_to_half(std::nextafter(middle, INFINITY)) == half + 1);
    }
    CHECK(float_to_half(1e30F) == half_infinity);
    CHECK(std::isinf(half_to_float(half_infinity)));
    CHECK(std::isnan(half_to_float(float_to_half(NAN))));
}

TEST_CASE("packed rows unpack to the file's values, and whole panels take no more room") {
    Random random(1);
    for (const WeightType type : all_weight_types()) {
        for (const int rows : {1, 16, 37}) {
            const int columns = 3 * info_of(type).block_values;
            const std::vector<std::byte> source = random_weights(random, type, rows, columns, 1);
            const std::vector<double> expected = decode_weights(type, source);
            std::vector<std::byte> tiles(packed_bytes(type, rows, columns));
            CHECK((rows != 16 || tiles.size() == source.size()));
            pack(type, source.data(), row_bytes(type, columns), rows, columns, tiles.data());
            std::vector<float> values(expected.size());
            for (int row = 0; row < rows; ++row) {
                unpack_row({type, rows, columns, tiles.data()}, row, &values[row * columns]);
            }
            CHECK(relative_error(values, expected) < 1e-6);
        }
    }
}

}  // namespace
}  // namespace moe::test
