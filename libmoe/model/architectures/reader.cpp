#include "libmoe/model/architectures/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace moe {
namespace {

std::vector<int64_t> without_trailing_ones(std::vector<int64_t> shape) {
    while (shape.size() > 1 && shape.back() == 1) {
        shape.pop_back();
    }
    return shape;
}

/// The N of "blk.N.", or else -1.
int block_of(std::string_view name) {
    constexpr std::string_view prefix = "blk.";
    int block = -1;
    if (name.starts_with(prefix)) {
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), block);
    }
    return block;
}

struct Setting {
    std::string_view name;
    double neutral;
    bool zero_is_unset = true;
};

constexpr Setting settings[] = {
    {"attention.causal", 1, false},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.output_scale", 1},
    {"attention.rope_pattern", 1, false},
    {"attention.scale", 0},
    {"attention.sliding_window_pattern", 0},
    {"attention.temperature_scale", 0},
    {"attention.value_scale", 1},
    {"attn_logit_softcapping", 0},
    {"embedding_scale", 1},
    {"expert_gating_func", 1},  // softmax
    {"expert_group_count", 1},
    {"expert_weights_norm", 1, false},
    {"expert_weights_scale", 1},
    {"final_logit_softcapping", 0},
    {"hyper_connection.count", 1},
    {"hyper_connection.single_pass", 0},
    {"logit_scale", 1},
    {"num_loops", 1},
    {"residual_scale", 1},
    {"rope.scaling.alpha", 1},
    {"rope.scaling.yarn_ext_factor", 1, false},
    {"rope.scaling.yarn_log_multiplier", 0},
    {"router_logit_softcapping", 0},
    {"swiglu_clamp", 0},
    {"swiglu_clamp_exp", 0},
    {"swiglu_clamp_shexp", 0},
    {"use_parallel_residual", 0},
};

/// A value is one number, or one for each layer.
bool is_neutral(const Metadata::Value& value, const Setting& setting) {
    const auto is_fine = [&](double number) {
        return number == setting.neutral || (number == 0 && setting.zero_is_unset);
    };
    return std::visit(
        [&]<class T>(const T& held) {
            if constexpr (std::is_arithmetic_v<T>) {
                return is_fine(held);
            } else if constexpr (std::is_same_v<T, Metadata::Integers> || std::is_same_v<T, Metadata::Reals>) {
                return std::ranges::all_of(held, is_fine);
            } else {
                return false;
            }
        },
        value);
}

}  // namespace

Reader::Reader(const GgufFile& file, const Description* drafted)
    : file_(file), drafted_(drafted), architecture_(file.metadata().string("general.architecture")) {
    for (const TensorInfo& tensor : file.tensors()) {
        if (tensor.name.find(".nextn.") != std::string::npos) {
            prediction_blocks_.insert(block_of(tensor.name));
        }
    }
}

bool Reader::is_prediction_block(int block) const {
    return prediction_blocks_.contains(block);
}

std::string Reader::key_to_read(std::string_view name) const {
    return *read_keys_.insert(key(name)).first;
}

int Reader::checked(std::string_view name, int64_t value, int least, int most) const {
    if (value < least || value > most) {
        throw bad_input("{} is {}; expected {}", key(name), value,
                        least == most ? std::to_string(least) : fmt::format("{} to {}", least, most));
    }
    return static_cast<int>(value);
}

int Reader::count(std::string_view name, std::optional<int> fallback, int least, int most) const {
    return checked(name, metadata().integer(key_to_read(name), fallback), least, most);
}

int Reader::panels(std::string_view name, int most) const {
    const int rows = count(name, {}, tile_rows, most);
    if (rows % tile_rows != 0) {
        throw bad_input("{} is {}; expected a multiple of {}", key(name), rows, tile_rows);
    }
    return rows;
}

int Reader::divisor(std::string_view name, std::optional<int> fallback, int whole, std::string_view things) const {
    const int value = count(name, fallback);
    if (whole % value != 0) {
        throw bad_input("{} is {}, which does not divide the {} {}", key(name), value, whole, things);
    }
    return value;
}

const Metadata::Integers& Reader::integers(std::string_view name, int size) const {
    const Metadata::Integers& values = metadata().integers(key_to_read(name));
    if (std::ssize(values) != size) {
        throw bad_input("{} has {} entries; expected {}", key(name), values.size(), size);
    }
    return values;
}

double Reader::layer_number(std::string_view name, int layer, std::optional<double> fallback) const {
    const auto of_layer = [&](const auto& values) {
        if (std::ssize(values) <= layer) {
            throw bad_input("{} has {} entries, and none for layer {}", key(name), values.size(), layer);
        }
        return static_cast<double>(values[layer]);
    };
    const auto entry = metadata().entries().find(key_to_read(name));
    const Metadata::Value* value = entry == metadata().entries().end() ? nullptr : &entry->second;
    const auto* integers = std::get_if<Metadata::Integers>(value);
    const auto* reals = std::get_if<Metadata::Reals>(value);
    const double number = integers ? of_layer(*integers)
                          : reals  ? of_layer(*reals)
                                   : metadata().real(key(name), fallback);
    if (!std::isfinite(static_cast<float>(number))) {
        throw bad_input("{} is {}; expected a finite number", key(name), number);
    }
    return number;
}

int Reader::layer_count(std::string_view name, int layer, std::optional<int> fallback, int most) const {
    const auto entry = metadata().entries().find(key(name));
    if (entry == metadata().entries().end() || !std::holds_alternative<Metadata::Integers>(entry->second)) {
        return count(name, fallback, 1, most);
    }
    layer_number(name, layer);
    return checked(name, metadata().integers(key(name))[layer], 1, most);
}

float Reader::positive(std::string_view name, std::optional<float> fallback) const {
    const auto value = static_cast<float>(metadata().real(key_to_read(name), fallback));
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

const TensorInfo& Reader::use(const std::string& name, const std::vector<int64_t>& shape) {
    const TensorInfo& tensor = find(name);
    const std::vector<int64_t> expected = without_trailing_ones(shape);
    if (without_trailing_ones(tensor.shape) != expected) {
        throw bad_input("tensor {} has shape [{}]; expected [{}]", name, fmt::join(tensor.shape, ", "),
                        fmt::join(expected, ", "));
    }
    used_.insert(&tensor);
    return tensor;
}

MatrixSource Reader::matrix(const std::string& name, int columns, int rows, int stacked) {
    const TensorInfo& tensor = use(name, {columns, rows, stacked});
    if (tensor.has_ik_llama_type()) {
        throw bad_input(
            "tensor {} has type {}, which only ik_llama.cpp reads; get a file made for llama.cpp, such as "
            "Q4_K_M or IQ4_XS",
            name, tensor.type_name());
    }
    const bool is_fp8 = tensor.is_fp8() && rows > 1 && columns % info_of(WeightType::q8_0).block_values == 0;
    if (!tensor.type && !is_fp8) {
        throw bad_input("tensor {} has type {}; the supported types are {}", name, tensor.type_name(),
                        weight_type_names());
    }
    if (int64_t{rows} * stacked > largest_count) {
        throw bad_input("tensor {} has {} x {} rows; the limit is {}", name, rows, stacked, largest_count);
    }
    MatrixSource source = {&tensor, tensor.type.value_or(WeightType::q8_0), rows * stacked, columns};
    source.scales = is_fp8 ? scales_of(name, stacked) : nullptr;
    return source;
}

/// An FP8 matrix may have a scale for its weights, and one for engines that round its inputs to FP8 too.
VectorSource Reader::scales_of(const std::string& name, int stacked) {
    const std::string stem = name.substr(0, name.rfind('.'));
    optional_vector(stem + ".input_scale", stacked);
    return optional_vector(stem + ".scale", stacked);
}

VectorSource Reader::vector(const std::string& name, int size, int rows) {
    if (int64_t{size} * rows > largest_count) {
        throw bad_input("tensor {} would have {} x {} values; the limit is {}", name, size, rows, largest_count);
    }
    if (find(name).is_fp8()) {
        throw bad_input("tensor {} has type F8_E4M3, which is supported only for matrices", name);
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

VectorSource Reader::values(const std::string& name, int64_t count) {
    const TensorInfo& tensor = find(name);
    if (!tensor.type || count > largest_count || value_count(tensor) != count) {
        throw bad_input("tensor {} has type {} and shape [{}]; expected {} numbers", name, tensor.type_name(),
                        fmt::join(tensor.shape, ", "), count);
    }
    return &use(name, tensor.shape);
}

const TensorInfo* Reader::table(const std::string& name, int columns) {
    const TensorInfo& tensor = use(name, {columns, find(name).shape.back()});
    if ((!tensor.type && !tensor.is_fp8()) || tensor.shape.size() != 2) {
        throw bad_input("tensor {} has type {}; expected a matrix of F8_E4M3, {}", name, tensor.type_name(),
                        weight_type_names());
    }
    return &tensor;
}

const TensorInfo* Reader::integer_table(const std::string& name, int columns, int rows) {
    const TensorInfo& tensor = use(name, {columns, rows});
    if (!tensor.is_integer()) {
        throw bad_input("tensor {} has type {}; expected I32", name, tensor.type_name());
    }
    return &tensor;
}

void Reader::pass_over(std::string_view start) {
    for (const TensorInfo& tensor : file_.tensors()) {
        if (tensor.name.starts_with(start)) {
            used_.insert(&tensor);
        }
    }
}

void Reader::refuse_unused_tensors(int layers) const {
    // Multi-token prediction blocks follow the last layer or have a prefix of their own, as do vision weights.
    const bool predicts = !prediction_blocks_.empty() || count("nextn_predict_layers", 0, 0) > 0;
    for (const TensorInfo& tensor : file_.tensors()) {
        const std::string& name = tensor.name;
        const bool is_skipped = (predicts && block_of(name) >= layers) || name.starts_with("mtp.") ||
                                name.starts_with("v.") || name.starts_with("mm.");
        if (!used_.contains(&tensor) && !is_skipped) {
            throw bad_input("tensor {} is not supported in a {} model of {} layers", name, architecture_, layers);
        }
    }
}

void Reader::refuse_unread_settings() const {
    const auto refuse_if = [&](bool matters, const std::string& full_key) {
        if (matters && !read_keys_.contains(full_key)) {
            throw bad_input("the file sets {}, which is not supported in a {} model", full_key, architecture_);
        }
    };
    for (const Setting& setting : settings) {
        const auto entry = metadata().entries().find(key(setting.name));
        refuse_if(entry != metadata().entries().end() && !is_neutral(entry->second, setting), key(setting.name));
    }
    const int64_t window = metadata().integer(key("attention.sliding_window"), 0);
    refuse_if(window > 0 && window < count("context_length", {}, 1, INT32_MAX), key("attention.sliding_window"));
    const std::string_view activation = metadata().string(key("hidden_activation"), "silu");
    refuse_if(activation != "silu" && activation != "swish" && activation != "swiglu", key("hidden_activation"));
    const double base = positive("rope.freq_base", 10000);
    refuse_if(metadata().real(key("rope.freq_base_swa"), base) != base, key("rope.freq_base_swa"));
    // Such a file's weights expect their inputs rotated.
    refuse_if(metadata().contains("prism.hadamard.version"), "prism.hadamard.version");
}

std::string in_layer(int layer, std::string_view name, std::string_view suffix) {
    return fmt::format("blk.{}.{}{}", layer, name, suffix);
}

}  // namespace moe
