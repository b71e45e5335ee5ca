#include "core/weight_type.h"

#include "core/formats/formats.h"

namespace moe {

WeightTypeInfo info_of(WeightType type) {
    WeightTypeInfo info{};
    with_format(type, [&]<class Format>(Format) {
        info = {Format::name, Format::block_values, Format::block_bytes, Format::quantised};
    });
    return info;
}

std::optional<WeightType> weight_type_from_id(uint32_t id) {
    std::optional<WeightType> found;
    with_format(static_cast<WeightType>(id), [&]<class Format>(Format) { found = Format::type; });
    return found;
}

std::string weight_type_names() {
    std::string names;
    for_each_format([&]<class Format>(Format) { names.append(names.empty() ? "" : ", ").append(Format::name); });
    return names;
}

size_t row_bytes(WeightType type, int64_t columns) {
    size_t size_bytes = 0;  // The experts ask often, and a division by a constant is many times faster.
    with_format(type, [&]<class Format>(Format) { size_bytes = columns / Format::block_values * Format::block_bytes; });
    return size_bytes;
}

}  // namespace moe
