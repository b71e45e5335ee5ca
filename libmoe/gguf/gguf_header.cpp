#include "libmoe/gguf/gguf_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <map>

#include "core/error.h"
#include "core/host_device.h"
#include "core/units.h"

namespace moe {
namespace {

static_assert(std::endian::native == std::endian::little, "GGUF numbers are read as they lie");

// Far above any real file, and low enough that a lying header cannot use much memory.
constexpr uint64_t max_entries = 1 << 16;
constexpr uint64_t max_header_bytes = 64 * mebibyte;  // in memory
constexpr uint64_t max_string_bytes = 16 * mebibyte;
constexpr uint64_t max_name_bytes = 256;
constexpr uint32_t max_axes = 4;
constexpr int64_t max_tensor_values = int64_t{1} << 48;

constexpr std::string_view download_advice = "if a download was interrupted, resume or repeat it";

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, list, u64, i64, f64 };

/// Reads a file from its start, through a buffer.
class Cursor {
public:
    explicit Cursor(const ByteSource& file) : file_(file) {}

    uint64_t position() const { return position_; }

    Error damaged(const std::string& detail) const { return bad_input("{} is damaged: {}", file_.name, detail); }

    template <class T>
    T number() {
        T value{};
        std::memcpy(&value, take(sizeof value), sizeof value);
        return value;
    }

    std::string string(uint64_t limit = max_string_bytes) {
        const uint64_t size = count("bytes in a string", limit);
        spend(size < sizeof(std::string) / 2 ? 0 : size + sizeof(std::string));  // A short one needs no heap.
        return {reinterpret_cast<const char*>(take(size)), size};
    }

    uint64_t count(const char* things, uint64_t limit) {
        const auto value = number<uint64_t>();
        if (value > limit) {
            throw damaged(fmt::format("it claims {} {}, and the limit is {}", value, things, limit));
        }
        return value;
    }

    /// To be called before memory is taken for what the header holds.
    void spend(uint64_t size_bytes) {
        spent_bytes_ += size_bytes;
        if (spent_bytes_ > max_header_bytes) {
            throw damaged("its header would take more than " + format_bytes(max_header_bytes));
        }
    }

private:
    const std::byte* take(uint64_t size) {
        if (size > file_.size_bytes - position_) {
            throw bad_input("{} is truncated: it ends inside its header, after {} bytes; {}", file_.name,
                            file_.size_bytes, download_advice);
        }
        if (position_ + size > buffer_start_ + buffer_.size()) {
            buffer_start_ = position_;
            buffer_.resize(std::min(std::max(size, 64 * kibibyte), file_.size_bytes - position_));
            file_.read(position_, buffer_);
        }
        position_ += size;
        return buffer_.data() + (position_ - size - buffer_start_);
    }

    const ByteSource& file_;
    uint64_t position_ = 0;
    uint64_t spent_bytes_ = 0;
    uint64_t buffer_start_ = 0;
    std::vector<std::byte> buffer_;
};

int64_t read_integer(Cursor& cursor, ValueType type) {
    switch (type) {
        case ValueType::u8:
        case ValueType::boolean:
            return cursor.number<uint8_t>();
        case ValueType::i8:
            return cursor.number<int8_t>();
        case ValueType::u16:
            return cursor.number<uint16_t>();
        case ValueType::i16:
            return cursor.number<int16_t>();
        case ValueType::u32:
            return cursor.number<uint32_t>();
        case ValueType::i32:
            return cursor.number<int32_t>();
        case ValueType::u64:
            return static_cast<int64_t>(
                std::min<uint64_t>(cursor.number<uint64_t>(), std::numeric_limits<int64_t>::max()));
        case ValueType::i64:
            return cursor.number<int64_t>();
        default:
            throw cursor.damaged(
                fmt::format("unknown metadata type {} near byte {}", static_cast<uint32_t>(type), cursor.position()));
    }
}

bool is_real(ValueType type) {
    return type == ValueType::f32 || type == ValueType::f64;
}

double read_real(Cursor& cursor, ValueType type) {
    return type == ValueType::f32 ? cursor.number<float>() : cursor.number<double>();
}

template <class ReadItem>
auto read_items(Cursor& cursor, uint64_t count, ReadItem read_item) {
    std::vector<decltype(read_item())> items;
    cursor.spend(count * sizeof(read_item()));
    items.reserve(count);
    std::generate_n(std::back_inserter(items), count, read_item);
    return items;
}

Metadata::Value read_value(Cursor& cursor) {
    const auto type = cursor.number<ValueType>();
    if (type == ValueType::string) {
        return cursor.string();
    }
    if (type != ValueType::list) {
        return is_real(type) ? Metadata::Value(read_real(cursor, type)) : Metadata::Value(read_integer(cursor, type));
    }
    const auto item_type = cursor.number<ValueType>();
    const uint64_t count = cursor.count("list items", max_header_bytes / sizeof(int64_t));
    if (item_type == ValueType::string) {
        return read_items(cursor, count, [&] { return cursor.string(); });
    }
    if (is_real(item_type)) {
        return read_items(cursor, count, [&] { return read_real(cursor, item_type); });
    }
    return read_items(cursor, count, [&] { return read_integer(cursor, item_type); });
}

TensorInfo read_tensor_info(Cursor& cursor) {
    TensorInfo tensor;
    tensor.name = cursor.string(max_name_bytes);
    const auto axes = cursor.number<uint32_t>();
    if (axes == 0 || axes > max_axes) {
        throw cursor.damaged(fmt::format("tensor {} has {} axes; expected 1 to {}", tensor.name, axes, max_axes));
    }
    int64_t values = 1;
    for (uint32_t axis = 0; axis < axes; ++axis) {
        const auto length = cursor.number<int64_t>();
        if (length < 1 || length > max_tensor_values / values) {
            throw cursor.damaged(fmt::format("tensor {} has an axis of length {}", tensor.name, length));
        }
        values *= length;
        tensor.shape.push_back(length);
    }
    tensor.type_id = cursor.number<uint32_t>();
    tensor.offset = cursor.number<uint64_t>();
    tensor.type = weight_type_from_id(tensor.type_id);
    tensor.size_bytes = tensor.is_fp8() ? values : tensor.is_integer() ? values * sizeof(int32_t) : 0;
    if (tensor.type) {
        const WeightTypeInfo info = info_of(*tensor.type);
        if (tensor.shape[0] % info.block_values != 0) {
            throw cursor.damaged(fmt::format("tensor {} has rows of {} values, but {} needs a multiple of {}",
                                             tensor.name, tensor.shape[0], info.name, info.block_values));
        }
        tensor.size_bytes = row_bytes(*tensor.type, values);
    }
    return tensor;
}

void check_signature(const ByteSource& file) {
    std::string start(std::min<uint64_t>(file.size_bytes, 32), '\0');
    file.read(0, std::as_writable_bytes(std::span(start)));
    if (start.starts_with("GGUF")) {
        return;
    }
    const char* hint = "it does not begin with \"GGUF\"";
    if (start.empty()) {
        hint = "it is empty; download it again";
    } else if (start.starts_with("version https://git-lfs")) {
        hint = "it is a Git LFS pointer; run `git lfs pull` to get the model";
    } else if (start.find_first_not_of('\0') == std::string::npos) {
        hint = "it begins with zeros, as an unfinished download may; resume or repeat it";
    } else if (const size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
               first != std::string::npos && start[first] == '<') {
        hint = "it looks like a web page, which a failed download can leave; download it again";
    } else if (start.starts_with("{\"error") || start.starts_with("Entry not found") ||
               start.starts_with("Invalid username")) {
        hint = "it holds a server's error message; check the address and your access, and download it again";
    } else if (start.size() > 9 && start.compare(8, 2, "{\"") == 0) {
        hint = "it looks like a safetensors file; name the folder that holds it and config.json, to have it converted";
    }
    throw bad_input("{} is not a GGUF file: {}", file.name, hint);
}

/// Makes offsets count from the start of the file, and checks that the file holds every tensor. Tensors that
/// shared bytes would let a small file ask for any amount of memory.
void locate_tensors(GgufHeader& header, const ByteSource& file, const Cursor& cursor) {
    const auto alignment = static_cast<uint64_t>(header.metadata.integer("general.alignment", 32));
    if (!std::has_single_bit(alignment) || alignment > gibibyte) {
        throw cursor.damaged(fmt::format("general.alignment is {}; expected a power of two", alignment));
    }
    const uint64_t data_start = round_up(cursor.position(), alignment);
    std::multimap<uint64_t, const TensorInfo*> by_offset;
    for (TensorInfo& tensor : header.tensors) {
        if (tensor.offset % alignment != 0 || tensor.offset > uint64_t{1} << 60) {
            throw cursor.damaged(fmt::format("tensor {} has the offset {}", tensor.name, tensor.offset));
        }
        tensor.offset += data_start;
        by_offset.emplace(tensor.offset, &tensor);
    }
    uint64_t end = 0;
    for (const auto& [offset, tensor] : by_offset) {
        if (offset < end) {
            throw cursor.damaged(fmt::format("tensor {} overlaps another", tensor->name));
        }
        end = offset + tensor->size_bytes;
    }
    if (end > file.size_bytes) {
        throw bad_input("{} is truncated: it has {} bytes, and its tensors need {}; {}", file.name, file.size_bytes,
                        end, download_advice);
    }
}

}  // namespace

std::string TensorInfo::type_name() const {
    constexpr std::array<std::string_view, 44> names = {
        "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
        "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
        "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
        "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0",   "F8_E4M3"};
    const bool named = type_id < names.size() && !names[type_id].empty();
    return named ? std::string(names[type_id]) : fmt::format("number {}", type_id);
}

bool TensorInfo::has_ik_llama_type() const {
    constexpr std::pair<uint32_t, uint32_t> ranges[] = {{36, 36}, {97, 99}, {133, 158}, {202, 233}, {335, 399}};
    return std::ranges::any_of(ranges, [&](auto range) { return type_id >= range.first && type_id <= range.second; });
}

GgufHeader read_gguf_header(const ByteSource& file) {
    check_signature(file);
    Cursor cursor(file);
    cursor.number<uint32_t>();  // the signature
    const auto version = cursor.number<uint32_t>();
    if (version != 2 && version != 3) {
        throw bad_input("{} has GGUF version {}; expected 2 or 3, little-endian", file.name, version);
    }
    const uint64_t tensor_count = cursor.count("tensors", max_entries);
    const uint64_t key_count = cursor.count("metadata keys", max_entries);

    GgufHeader header;
    for (uint64_t index = 0; index < key_count; ++index) {
        std::string key = cursor.string(max_name_bytes);
        header.metadata.set(std::move(key), read_value(cursor));
    }
    header.tensors = read_items(cursor, tensor_count, [&] { return read_tensor_info(cursor); });
    header.size_bytes = cursor.position();
    locate_tensors(header, file, cursor);
    return header;
}

GgufHeader read_gguf_header(const File& file) {
    const auto read = [&](uint64_t offset, std::span<std::byte> target) { file.read(offset, target); };
    GgufHeader header = read_gguf_header(ByteSource{file.path(), file.size_bytes(), read});
    for (TensorInfo& tensor : header.tensors) {
        tensor.file = &file;
    }
    return header;
}

}  // namespace moe
