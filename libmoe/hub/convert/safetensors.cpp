// A safetensors file:
//
//   8 bytes      N, little-endian
//   N bytes      JSON: {"NAME": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [BEGIN, END]}, ...}
//   the rest     the values, from whose start the offsets count
#include "libmoe/hub/convert/safetensors.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/eight_bits.h"
#include "core/error.h"
#include "core/host_device.h"
#include "core/units.h"
#include "libmoe/hub/files.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

// Enough for 98,000 matrices in one file, and low enough that a lying header cannot use much memory.
constexpr uint64_t max_header_bytes = 24 * mebibyte;
constexpr size_t max_tensor_name = 200;
constexpr size_t max_axes = 8;
constexpr int64_t max_data_bytes = int64_t{1} << 48;
constexpr uint64_t max_index_bytes = 64 * mebibyte;

struct TypeInfo {
    std::string_view name;
    int64_t value_bytes;
};

/// In the order of `StoredType`.
constexpr std::array<TypeInfo, 9> types = {{{"BF16", 2},
                                            {"F16", 2},
                                            {"F32", 4},
                                            {"F8_E4M3", 1},
                                            {"F8_E8M0", 1},
                                            {"U8", 1},
                                            {"I8", 1},
                                            {"I32", 4},
                                            {"I64", 8}}};

int64_t value_bytes(StoredType type) {
    return types[static_cast<size_t>(type)].value_bytes;
}

template <class Code, class Decode>
void read_codes(const StoredTensor& tensor, int64_t first, std::span<float> values, Decode decode) {
    std::vector<Code> codes(values.size());
    tensor.file->read(tensor.offset + first * sizeof(Code), codes.data(), codes.size() * sizeof(Code));
    std::ranges::transform(codes, values.begin(), decode);
}

void read_fp4(const StoredTensor& tensor, int64_t first, std::span<float> values) {
    std::vector<uint8_t> pairs(divide_up<size_t>(first % 2 + values.size(), 2));
    tensor.file->read(tensor.offset + first / 2, pairs.data(), pairs.size());
    for (size_t place = first % 2; float& value : values) {
        value = e2m1_values[pairs[place / 2] >> place % 2 * 4 & 0xfU];
        ++place;
    }
}

StoredType parse_type(const Field& dtype) {
    const auto found = std::ranges::find(types, dtype.string(), &TypeInfo::name);
    if (found == types.end()) {
        dtype.reject("BF16, F16, F32, F8_E4M3, F8_E8M0, U8, I8, I32 or I64");
    }
    return static_cast<StoredType>(found - types.begin());
}

/// The offset of the result counts from the start of the values.
StoredTensor parse_tensor(const Field& entry) {
    StoredTensor tensor;
    tensor.type = parse_type(entry["dtype"]);
    int64_t size_bytes = value_bytes(tensor.type);
    for (const Field& axis : entry["shape"].items()) {
        tensor.shape.push_back(axis.integer(1, max_data_bytes / size_bytes));
        size_bytes *= tensor.shape.back();
    }
    if (tensor.shape.size() > max_axes) {
        entry["shape"].reject(fmt::format("at most {} axes", max_axes));
    }
    const std::vector<Field> offsets = entry["data_offsets"].items();
    if (offsets.size() != 2) {
        entry["data_offsets"].reject("a beginning and an end");
    }
    const int64_t begin = offsets[0].integer(0, max_data_bytes);
    if (offsets[1].integer(0, max_data_bytes) - begin != size_bytes) {
        offsets[1].reject(fmt::format("{} bytes after the beginning, as the shape says", size_bytes));
    }
    tensor.offset = begin;
    return tensor;
}

void require_size(const File& file, uint64_t size_bytes) {
    if (file.size_bytes() < size_bytes) {
        throw bad_input("{} is truncated: it has {} bytes, expected at least {}; download it again",
                        file.path().native(), file.size_bytes(), size_bytes);
    }
}

std::string read_header(const File& file) {
    uint64_t header_bytes = 0;
    require_size(file, sizeof header_bytes);
    file.read(0, &header_bytes, sizeof header_bytes);
    if (header_bytes > max_header_bytes) {
        refuse_stand_in(file);
        throw bad_input("{} is not a safetensors file: it claims a header of {} bytes, and the limit is {}",
                        file.path().native(), header_bytes, max_header_bytes);
    }
    require_size(file, sizeof header_bytes + header_bytes);
    std::string header(header_bytes, '\0');
    file.read(sizeof header_bytes, header.data(), header.size());
    return header;
}

void add_file(const std::filesystem::path& path, Checkpoint& checkpoint) {
    const auto file = std::make_shared<const File>(path, File::Mode::read);
    const std::string file_name = path.filename();
    const std::string header = read_header(*file);

    std::vector<std::pair<uint64_t, uint64_t>> extents;
    bool has_metadata = false;
    Field::for_each_member(header, file_name, max_header_bytes, [&](const std::string& name, const Field& entry) {
        if (name == "__metadata__" && !std::exchange(has_metadata, true)) {
            return;
        }
        if (name.size() > max_tensor_name) {
            throw bad_input("{} has a name of {} bytes, expected at most {}", file_name, name.size(), max_tensor_name);
        }
        StoredTensor tensor = parse_tensor(entry);
        tensor.file = file;
        tensor.offset += sizeof(uint64_t) + header.size();
        extents.emplace_back(tensor.offset, tensor.offset + value_count(tensor.shape) * value_bytes(tensor.type));
        if (!checkpoint.emplace(name, std::move(tensor)).second) {
            throw bad_input("{} repeats the tensor {}", file_name, name);
        }
    });

    // Tensors that share bytes would let a small file convert to a vast one.
    std::ranges::sort(extents);
    const auto overlap = [](const auto& first, const auto& second) { return first.second > second.first; };
    if (std::ranges::adjacent_find(extents, overlap) != extents.end()) {
        throw bad_input("{} has tensors that overlap", file_name);
    }
    require_size(*file, extents.empty() ? 0 : extents.back().second);
}

}  // namespace

std::string_view name_of(StoredType type) {
    return types.at(static_cast<size_t>(type)).name;
}

void StoredTensor::read(int64_t first, std::span<float> values) const {
    switch (type) {
        case StoredType::bf16:
            return read_codes<uint16_t>(*this, first, values,
                                        [](uint32_t code) { return float_from_bits(code << 16); });
        case StoredType::f16:
            return read_codes<uint16_t>(*this, first, values, [](uint16_t code) { return half_to_float(code); });
        case StoredType::f32:
            return file->read(offset + first * sizeof(float), values.data(), values.size_bytes());
        case StoredType::f4_e2m1:
            return read_fp4(*this, first, values);
        case StoredType::f8_e8m0:
        case StoredType::u8:
            return read_codes<uint8_t>(*this, first, values, [](uint8_t code) { return std::ldexp(1.0F, code - 127); });
        case StoredType::i8:
            return read_codes<int8_t>(*this, first, values, std::identity());
        case StoredType::i32:
            return read_codes<int32_t>(*this, first, values, std::identity());
        case StoredType::i64:
            return read_codes<int64_t>(*this, first, values, std::identity());
        case StoredType::f8_e4m3:
            return read_codes<uint8_t>(*this, first, values, [](uint8_t code) { return e4m3_values[code]; });
    }
}

std::vector<std::string> weight_files(const std::filesystem::path& folder) {
    if (!std::filesystem::exists(folder / weights_index_file)) {
        return {single_weights_file};
    }
    const Field index = read_json(folder / weights_index_file, max_index_bytes);
    std::set<std::string> paths;
    for (const auto& [tensor, path] : index["weight_map"].members()) {
        if (!is_safe_relative_path(path.string())) {
            path.reject("a file inside the checkpoint's folder");
        }
        paths.insert(path.string());
    }
    return {paths.begin(), paths.end()};
}

Checkpoint open_checkpoint(const std::filesystem::path& folder) {
    if (!std::filesystem::exists(folder / weights_index_file) &&
        !std::filesystem::exists(folder / single_weights_file)) {
        throw bad_input("{} has neither {} nor the {} that lists the shards: download the rest of the checkpoint",
                        folder.native(), single_weights_file, weights_index_file);
    }
    Checkpoint checkpoint;
    for (const std::string& path : weight_files(folder)) {
        if (!std::filesystem::exists(folder / path)) {
            throw bad_input("the shard {} is missing from {}, though {} lists it: download the rest of the checkpoint",
                            path, folder.native(), weights_index_file);
        }
        add_file(folder / path, checkpoint);
    }
    return checkpoint;
}

}  // namespace moe::hub
