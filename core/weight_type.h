#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace moe {

/// The weight formats that run, numbered as in GGUF.
enum class WeightType : uint32_t {
    f32 = 0,
    f16 = 1,
    q4_0 = 2,
    q4_1 = 3,
    q5_0 = 6,
    q5_1 = 7,
    q8_0 = 8,
    q2_k = 10,
    q3_k = 11,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    iq2_xxs = 16,
    iq2_xs = 17,
    iq3_xxs = 18,
    iq1_s = 19,
    iq4_nl = 20,
    iq3_s = 21,
    iq2_s = 22,
    iq4_xs = 23,
    iq1_m = 29,
    bf16 = 30,
    mxfp4 = 39,
};

struct WeightTypeInfo {
    std::string_view name;
    int block_values;
    int block_bytes;
    bool quantised;
};

WeightTypeInfo info_of(WeightType type);

/// The type with this GGUF number, if it is one that runs.
std::optional<WeightType> weight_type_from_id(uint32_t id);

/// The names of all types that run, separated by commas.
std::string weight_type_names();

/// The size of `columns` values, which must fill whole blocks.
size_t row_bytes(WeightType type, int64_t columns);

}  // namespace moe
