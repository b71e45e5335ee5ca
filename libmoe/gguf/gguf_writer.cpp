#include "libmoe/gguf/gguf_writer.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/eight_bits.h"
#include "core/error.h"
#include "core/host_device.h"

namespace moe {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers go into the file as they lie in memory");

constexpr uint32_t gguf_version = 3;
constexpr uint64_t alignment = 32;

/// GGUF's number for each kind of metadata. What is not listed is an array.
template <class T>
constexpr uint32_t kind_id = 9;
template <>
constexpr uint32_t kind_id<uint32_t> = 4;
template <>
constexpr uint32_t kind_id<int32_t> = 5;
template <>
constexpr uint32_t kind_id<uint64_t> = 10;
template <>
constexpr uint32_t kind_id<float> = 6;
template <>
constexpr uint32_t kind_id<bool> = 7;
template <>
constexpr uint32_t kind_id<std::string> = 8;

template <class Number>
requires std::is_arithmetic_v<Number>
void put(std::string& out, Number number) {
    out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put(std::string& out, std::string_view text) {
    put(out, uint64_t{text.size()});
    out += text;
}

template <class Item>
void put(std::string& out, const std::vector<Item>& items) {
    put(out, kind_id<Item>);
    put(out, uint64_t{items.size()});
    for (const Item& item : items) {
        put(out, item);
    }
}

}  // namespace

void GgufHeaderBuilder::add_key(std::string_view key, const Value& value) {
    put(keys_, key);
    std::visit(
        [&]<class T>(const T& held) {
            put(keys_, kind_id<T>);
            put(keys_, held);
        },
        value);
    ++key_count_;
}

void GgufHeaderBuilder::add_tensor(std::string_view name, const Shape& shape, WeightType type) {
    add_tensor(name, shape, static_cast<uint32_t>(type), row_bytes(type, value_count(shape)));
}

void GgufHeaderBuilder::add_integer_tensor(std::string_view name, const Shape& shape) {
    constexpr uint32_t i32 = 26;
    add_tensor(name, shape, i32, sizeof(int32_t) * value_count(shape));
}

void GgufHeaderBuilder::add_tensor(std::string_view name, const Shape& shape, uint32_t type_id, uint64_t size_bytes) {
    put(tensors_, name);
    put(tensors_, static_cast<uint32_t>(shape.size()));
    std::for_each(shape.rbegin(), shape.rend(), [&](int64_t size) { put(tensors_, size); });
    put(tensors_, type_id);
    put(tensors_, data_bytes_);
    data_bytes_ += round_up(size_bytes, alignment);
    ++tensor_count_;
}

std::string GgufHeaderBuilder::header() const {
    std::string out = "GGUF";
    put(out, gguf_version);
    put(out, tensor_count_);
    put(out, key_count_);
    out.append(keys_).append(tensors_);
    out.resize(round_up<uint64_t>(out.size(), alignment));
    return out;
}

std::string encoded(std::span<const float> values, WeightType type) {
    std::string bytes(row_bytes(type, values.size()), '\0');
    auto narrow = [&, place = bytes.data()](auto to_half) mutable {
        for (const float value : values) {
            const uint16_t half = to_half(value);
            std::memcpy(std::exchange(place, place + sizeof half), &half, sizeof half);
        }
    };
    if (type == WeightType::f32) {
        std::ranges::copy(std::as_bytes(values), reinterpret_cast<std::byte*>(bytes.data()));
    } else if (type == WeightType::f16) {
        narrow([](float value) { return float_to_half(value); });
    } else if (type == WeightType::bf16) {
        narrow([](float value) {  // to the nearest, and ties to even
            const auto bits = std::bit_cast<uint32_t>(value);
            return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
        });
    } else if (type == WeightType::mxfp4) {
        quantise_mxfp4(values, reinterpret_cast<std::byte*>(bytes.data()));
    } else {
        assert(type == WeightType::q8_0);
        quantise_q8_0(values, reinterpret_cast<std::byte*>(bytes.data()));
    }
    return bytes;
}

GgufWriter::GgufWriter(std::filesystem::path path, const GgufHeaderBuilder& outline)
    : path_(std::move(path)),
      header_(outline.header()),
      position_(header_.size()),
      partial_(std::filesystem::path(path_) += partial_suffix, File::Mode::update) {
    if (!partial_.try_lock()) {
        throw failure("another process is writing {}", path_.native());
    }
    partial_.resize(0);
    if (std::error_code missing; is_regular_file(path_, missing)) {
        permissions(partial_.path(), status(path_).permissions());
    }
}

GgufWriter::~GgufWriter() {
    if (partial_.path() != path_) {
        std::error_code ignored;
        std::filesystem::remove(partial_.path(), ignored);
    }
}

void GgufWriter::append(std::string_view bytes) {
    constexpr uint64_t flush_bytes = 16 << 20;
    partial_.write(position_, bytes);
    position_ += bytes.size();
    if (position_ - unflushed_from_ >= flush_bytes) {  // The disk then works while the rest is computed.
        partial_.start_flushing(unflushed_from_, position_ - unflushed_from_);
        unflushed_from_ = position_;
    }
}

void GgufWriter::end_tensor() {
    append(std::string(round_up(position_, alignment) - position_, '\0'));
}

void GgufWriter::finish() {
    // The header goes in last, so that what a killed process leaves is no GGUF file even to a look inside.
    partial_.write(0, header_);
    partial_.publish_as(path_);
}

}  // namespace moe
