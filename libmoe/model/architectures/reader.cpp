#include "libmoe/model/architectures/reader.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "libmoe/core/error.h"

namespace moe {
namespace {

std::vector<int64_t> without_trailing_ones(std::vector<int64_t> shape) {
    while (shape.size() > 1 && shape.back() == 1) {
        shape.pop_back();
    }
    return shape;
}

/// Multi-token prediction blocks follow the last layer or have a prefix of their own, as do vision weights.
bool is_skipped(std::string_view name, int layers) {
    constexpr std::string_view block = "blk.";
    int layer = 0;
    if (name.starts_with(block)) {
        std::from_chars(name.data() + block.size(), name.data() + name.size(), layer);
    }
    return layer >= layers || name.starts_with("mtp.") || name.starts_with("v.") || name.starts_with("mm.");
}

}  // namespace

Reader::Reader(const GgufFile& file) : file_(file), architecture_(file.metadata().string("general.architecture")) {}

int Reader::checked(std::string_view name, int64_t value, int least, int most) const {
    if (value < least || value > most) {
        throw bad_input("{} is {}; expected {}", key(name), value,
                        least == most ? std::to_string(least) : fmt::format("{} to {}", least, most));
    }
    return static_cast<int>(value);
}

int Reader::count(std::string_view name, std::optional<int> fallback, int least, int most) const {
    return checked(name, metadata().integer(key(name), fallback), least, most);
}

int Reader::layer_count(std::string_view name, int layer, std::optional<int> fallback, int most) const {
    const auto entry = metadata().entries().find(key(name));
    if (entry == metadata().entries().end() || !std::holds_alternative<Metadata::Integers>(entry->second)) {
        return count(name, fallback, 1, most);
    }
    const Metadata::Integers& values = metadata().integers(key(name));
    if (std::ssize(values) <= layer) {
        throw bad_input("{} has {} entries, and none for layer {}", key(name), values.size(), layer);
    }
    return checked(name, values[layer], 1, most);
}

float Reader::positive(std::string_view name, std::optional<float> fallback) const {
    const auto value = static_cast<float>(metadata().real(key(name), fallback));
    if (value == 0 && fallback) {
        return *fallback;
    }
    if (!std::isfinite(value) || value <= 0) {
        throw bad_input("{} is {}; expected a number above 0", key(name), value);
    }
    return value;
}

const TensorInfo& Reader::find(const std::string& name) const {
    const TensorInfo* tensor = file_.find(name);
    if (tensor == nullptr) {
        throw bad_input("the file has no tensor {}, which a {} model needs", name, architecture_);
    }
    return *tensor;
}

int Reader::rows_of(const std::string& name) const {
    const std::vector<int64_t>& shape = find(name).shape;
    if (shape.size() < 2 || shape[1] < 1 || shape[1] > largest_count) {
        throw bad_input("tensor {} has shape [{}]; expected a matrix", name, fmt::join(shape, ", "));
    }
    return static_cast<int>(shape[1]);
}

MatrixSource Reader::matrix(const std::string& name, int columns, int rows, int stacked) {
    const TensorInfo& tensor = find(name);
    const std::vector<int64_t> expected = without_trailing_ones({columns, rows, stacked});
    if (without_trailing_ones(tensor.shape) != expected) {
        throw bad_input("tensor {} has shape [{}]; expected [{}]", name, fmt::join(tensor.shape, ", "),
                        fmt::join(expected, ", "));
    }
    if (tensor.has_ik_llama_type()) {
        throw bad_input(
            "tensor {} has type {}, which only ik_llama.cpp reads; get a file made for llama.cpp, such as "
            "Q4_K_M or IQ4_XS",
            name, tensor.type_name());
    }
    if (!tensor.type) {
        throw bad_input("tensor {} has type {}; the supported types are {}", name, tensor.type_name(),
                        weight_type_names());
    }
    if (int64_t{rows} * stacked > largest_count) {
        throw bad_input("tensor {} has {} x {} rows; the limit is {}", name, rows, stacked, largest_count);
    }
    used_.insert(&tensor);
    return {&tensor, *tensor.type, rows * stacked, columns};
}

VectorSource Reader::vector(const std::string& name, int size, int rows) {
    if (int64_t{size} * rows > largest_count) {
        throw bad_input("tensor {} would have {} x {} values; the limit is {}", name, size, rows, largest_count);
    }
    return matrix(name, size, rows).tensor;
}

MatrixSource Reader::column(const std::string& name, int size, int stacked) {
    const TensorInfo* tensor = vector(name, size, stacked);
    const WeightType type = tensor->type.value();
    if (info_of(type).quantised) {
        throw bad_input("tensor {} has type {}; expected F32, F16 or BF16", name, tensor->type_name());
    }
    return {tensor, type, size * stacked, 1};
}

VectorSource Reader::optional_vector(const std::string& name, int size) {
    return has_tensor(name) ? vector(name, size) : nullptr;
}

void Reader::refuse_unused_tensors(int layers) const {
    for (const TensorInfo& tensor : file_.tensors()) {
        if (!used_.contains(&tensor) && !is_skipped(tensor.name, layers)) {
            throw bad_input("tensor {} is not supported in a {} model", tensor.name, architecture_);
        }
    }
}

std::string in_layer(int layer, std::string_view name, std::string_view suffix) {
    return fmt::format("blk.{}.{}{}", layer, name, suffix);
}

}  // namespace moe
