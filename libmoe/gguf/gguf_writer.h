#pragma once

#include <cstdint>
#include <filesystem>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/file.h"
#include "core/weight_type.h"

namespace moe {

/// Sizes with the slowest axis first, as PyTorch gives them. GGUF stores them the other way round.
using Shape = std::vector<int64_t>;

inline int64_t value_count(const Shape& shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// The keys and the list of tensors of a GGUF file that is yet to be written.
class GgufHeaderBuilder {
public:
    /// Unlike `Metadata`, this keeps the width of each value: llama.cpp insists on it.
    using Value = std::variant<uint32_t, int32_t, float, bool, std::string, std::vector<int32_t>, std::vector<float>,
                               std::vector<std::string>, std::vector<uint64_t>, std::vector<bool>>;

    void add_key(std::string_view key, const Value& value);
    void add_tensor(std::string_view name, const Shape& shape, WeightType type);
    void add_integer_tensor(std::string_view name, const Shape& shape);

    /// All that precedes the values in the file.
    std::string header() const;
    uint64_t file_bytes() const { return header().size() + data_bytes_; }

private:
    void add_tensor(std::string_view name, const Shape& shape, uint32_t type_id, uint64_t size_bytes);

    std::string keys_;
    std::string tensors_;
    uint64_t key_count_ = 0;
    uint64_t tensor_count_ = 0;
    uint64_t data_bytes_ = 0;
};

/// Whole blocks of values as a file holds them in F32, F16, BF16, Q8_0 or MXFP4. They must all be `is_storable`.
std::string encoded(std::span<const float> values, WeightType type);

/// Writes the tensors that a header lists, in its order. Nothing changes at `path` before `finish`, and a file that it
/// replaces passes on its mode.
class GgufWriter {
public:
    GgufWriter(std::filesystem::path path, const GgufHeaderBuilder& outline);
    GgufWriter(const GgufWriter&) = delete;
    GgufWriter& operator=(const GgufWriter&) = delete;
    ~GgufWriter();

    /// Adds bytes to the present tensor.
    void append(std::string_view bytes);
    void end_tensor();
    void finish();

    uint64_t written_bytes() const { return position_; }

private:
    std::filesystem::path path_;
    std::string header_;
    uint64_t position_;
    File partial_;
    uint64_t unflushed_from_ = 0;
};

}  // namespace moe
