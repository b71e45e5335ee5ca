#include "tests/support/numbers.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "core/error.h"
#include "core/formats/formats.h"
#include "core/packing.h"

namespace moe::test {
namespace {

void put_half(uint8_t* target, float value) {
    const uint16_t half = float_to_half(value);
    std::memcpy(target, &half, sizeof half);
}

double get_half(const uint8_t* source) {
    return half_to_float(static_cast<uint16_t>(source[0] | source[1] << 8));
}

struct ScaleField {
    int offset;
    float divisor;      ///< the usual size of what it multiplies
    float minimum = 0;  ///< the next field against this one, so as to centre the values
};

const std::map<WeightType, ScaleField> scale_fields = {
    {WeightType::q8_0, {0, 74}},        {WeightType::q4_k, {0, 256, 7.5F}}, {WeightType::q5_k, {0, 512, 15.5F}},
    {WeightType::q6_k, {208, 1400}},    {WeightType::q2_k, {80, 12, 1.5F}}, {WeightType::q3_k, {108, 44}},
    {WeightType::q4_0, {0, 5}},         {WeightType::q4_1, {0, 5, -7.5F}},  {WeightType::q5_0, {0, 9}},
    {WeightType::q5_1, {0, 9, -15.5F}}, {WeightType::iq4_nl, {0, 68}},      {WeightType::iq4_xs, {0, 1250}},
    {WeightType::iq3_s, {0, 150}},      {WeightType::iq3_xxs, {0, 150}},    {WeightType::iq2_s, {0, 55}},
    {WeightType::iq2_xs, {0, 55}},      {WeightType::iq2_xxs, {0, 55}},     {WeightType::iq1_s, {0, 7}},
};

/// Sets the floating-point fields of a block.
void set_scales(WeightType type, uint8_t* block, float value, float scale) {
    const uint32_t bits = bits_of(value);
    switch (type) {
        case WeightType::f32:
            std::memcpy(block, &bits, sizeof bits);
            break;
        case WeightType::f16:
            put_half(block, value);
            break;
        case WeightType::bf16:
            block[0] = bits >> 16;
            block[1] = bits >> 24;
            break;
        case WeightType::mxfp4:
            block[0] = bits_of(scale / 2) >> 23;
            break;
        case WeightType::iq1_m:
            for (int nibble = 0; nibble < 4; ++nibble) {
                uint8_t& byte = block[49 + 2 * nibble];
                byte = (byte & 15U) | (float_to_half(scale / 7) >> (4 * nibble) & 15U) << 4;
            }
            break;
        default:
            const ScaleField& field = scale_fields.at(type);
            put_half(block + field.offset, scale / field.divisor);
            if (field.minimum != 0) {
                put_half(block + field.offset + 2, scale / field.divisor * field.minimum);
            }
    }
}

double decode_q4_or_q5(const uint8_t* block, int index, bool fifth_bit) {
    const uint8_t* levels = block + 4;
    const int group = index / 32;
    const int scale = group < 4 ? levels[group] % 64 : levels[group + 4] % 16 + levels[group - 4] / 64 * 16;
    const int minimum = group < 4 ? levels[group + 4] % 64 : levels[group + 4] / 16 + levels[group] / 64 * 16;
    const uint8_t pair = block[(fifth_bit ? 48 : 16) + 32 * (group / 2) + index % 32];
    int code = group % 2 == 0 ? pair % 16 : pair / 16;
    if (fifth_bit) {
        code += 16 * (block[16 + index % 32] >> group & 1);
    }
    return get_half(block) * scale * code - get_half(block + 2) * minimum;
}

double decode_q6(const uint8_t* block, int index) {
    const int half = index / 128;
    const int stripe = index % 128 / 32;
    const uint8_t pair = block[64 * half + 32 * (stripe % 2) + index % 32];
    const int high = block[128 + 32 * half + index % 32] >> (2 * stripe) & 3;
    const int code = (stripe < 2 ? pair % 16 : pair / 16) + 16 * high;
    return get_half(block + 208) * static_cast<int8_t>(block[192 + index / 16]) * (code - 32);
}

std::optional<double> decode(WeightType type, const uint8_t* block, int index) {
    uint32_t bits = 0;
    switch (type) {
        case WeightType::f32:
            std::memcpy(&bits, block, sizeof bits);
            return float_from_bits(bits);
        case WeightType::f16:
            return get_half(block);
        case WeightType::bf16:
            return float_from_bits(static_cast<uint32_t>(block[0] | block[1] << 8) << 16);
        case WeightType::q8_0:
            return get_half(block) * static_cast<int8_t>(block[2 + index]);
        case WeightType::q4_k:
        case WeightType::q5_k:
            return decode_q4_or_q5(block, index, type == WeightType::q5_k);
        case WeightType::q6_k:
            return decode_q6(block, index);
        default:
            return std::nullopt;
    }
}

}  // namespace

std::vector<WeightType> all_weight_types() {
    std::vector<WeightType> types;
    for_each_format([&](auto format) { types.push_back(decltype(format)::type); });
    return types;
}

std::vector<float> random_floats(Random& random, size_t count, float spread, float mean) {
    std::normal_distribution<float> normal(mean, spread);
    std::vector<float> values(count);
    for (float& value : values) {
        value = normal(random);
    }
    return values;
}

std::vector<std::byte> random_weights(Random& random, WeightType type, size_t rows, int columns, float spread,
                                      int fill) {
    const WeightTypeInfo info = info_of(type);
    std::normal_distribution<float> value(0, spread);
    std::uniform_real_distribution<float> scale(spread / 2, spread * 3 / 2);
    std::vector<std::byte> bytes(rows * row_bytes(type, columns));
    for (size_t start = 0; start < bytes.size(); start += info.block_bytes) {
        auto* block = reinterpret_cast<uint8_t*>(&bytes[start]);
        for (int index = 0; info.quantised && index < info.block_bytes; ++index) {
            block[index] = fill < 0 ? random() : fill;
        }
        set_scales(type, block, info.quantised ? 0 : value(random), scale(random));
    }
    return bytes;
}

std::vector<double> decode_weights(WeightType type, std::span<const std::byte> bytes) {
    const WeightTypeInfo info = info_of(type);
    std::vector<double> values;
    std::vector<std::byte> tile(packed_bytes(type, 1, info.block_values));
    std::vector<float> unpacked(info.block_values);
    for (size_t start = 0; start < bytes.size(); start += info.block_bytes) {
        pack(type, &bytes[start], info.block_bytes, 1, info.block_values, tile.data());
        unpack_row({type, 1, info.block_values, tile.data()}, 0, unpacked.data());
        for (int index = 0; index < info.block_values; ++index) {
            values.push_back(
                decode(type, reinterpret_cast<const uint8_t*>(&bytes[start]), index).value_or(unpacked[index]));
        }
    }
    return values;
}

double relative_error(std::span<const float> actual, std::span<const double> expected) {
    if (actual.size() != expected.size() || actual.empty()) {
        throw failure("cannot compare {} values with {}", actual.size(), expected.size());
    }
    double difference = 0;
    double size = 0;
    for (size_t index = 0; index < actual.size(); ++index) {
        difference += (actual[index] - expected[index]) * (actual[index] - expected[index]);
        size += expected[index] * expected[index];
    }
    if (std::isnan(difference)) {
        return std::numeric_limits<double>::infinity();
    }
    return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace moe::test
