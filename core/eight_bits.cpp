#include "core/eight_bits.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/formats/q8_0.h"

namespace moe {
namespace {

constexpr float max_code = 127;
constexpr float max_half = 65504;

/// Compares bit patterns, which order as magnitudes do with NaN on top, and which the compiler can vectorise.
float largest_magnitude(std::span<const float> values) {
    int32_t largest = 0;
    for (const float value : values) {
        largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
    }
    return std::bit_cast<float>(largest);
}

void quantise_block(std::span<const float, Q80::block_values> values, char* __restrict block) {
    // Adding this before truncation rounds as `std::round` does, with no call.
    constexpr float just_under_half = 0x1.fffffep-2F;
    const float scale = largest_magnitude(values) / max_code;
    const float inverse = scale >= std::numeric_limits<float>::min() ? 1 / scale : 0;
    const uint16_t half = float_to_half(scale);
    std::memcpy(block, &half, sizeof half);
    for (size_t i = 0; i < values.size(); ++i) {
        const float scaled = values[i] * inverse;
        block[sizeof half + i] = static_cast<char>(static_cast<int>(scaled + std::copysign(just_under_half, scaled)));
    }
}

}  // namespace

const std::array<float, 256> e4m3_values = [] {
    std::array<float, 256> values = {};
    for (int code = 0; code < 128; ++code) {
        const int exponent = code >> 3;
        const float eighths = (code & 7) + (exponent > 0 ? 8 : 0);
        values[code] = code == 127 ? NAN : std::ldexp(eighths / 8, std::max(exponent, 1) - 7);
        values[code + 128] = -values[code];
    }
    return values;
}();

bool is_storable(std::span<const float> values) {
    return largest_magnitude(values) <= max_code * max_half;
}

void quantise_q8_0(std::span<const float> values, std::byte* blocks) {
    assert(values.size() % Q80::block_values == 0);
    for (size_t block = 0; block < values.size() / Q80::block_values; ++block) {
        quantise_block(values.subspan(block * Q80::block_values).first<Q80::block_values>(),
                       reinterpret_cast<char*>(blocks) + block * Q80::block_bytes);
    }
}

void quantise_mxfp4(std::span<const float> values, std::byte* blocks) {
    constexpr size_t block_values = 32;
    for (; !values.empty(); values = values.subspan(block_values)) {
        // The largest value gets code 4 or 6.
        const int exponent =
            std::max(static_cast<int>(bits_of(largest_magnitude(values.first(block_values))) >> 23) - 2, 1);
        const float factor = std::ldexp(1.0F, 127 - exponent);
        const auto code_of = [&](float value) {
            int code = value < 0 ? 8 : 0;
            for (int above = 1; above < 8; ++above) {
                code += 2 * std::abs(value) * factor > e2m1_values[above - 1] + e2m1_values[above] ? 1 : 0;
            }
            return code;
        };
        *blocks++ = static_cast<std::byte>(exponent);
        for (size_t index = 0; index < block_values / 2; ++index) {
            *blocks++ = static_cast<std::byte>(code_of(values[index]) | code_of(values[index + block_values / 2]) << 4);
        }
    }
}

}  // namespace moe
