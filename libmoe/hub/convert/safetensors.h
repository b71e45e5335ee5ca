#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "libmoe/gguf/gguf_writer.h"
#include "libmoe/hub/files.h"

namespace moe::hub {

constexpr const char* single_weights_file = "model.safetensors";
constexpr const char* weights_index_file = "model.safetensors.index.json";

/// Files hold FP4 as bytes, two values to each, and may hold powers of two as U8.
enum class StoredType { bf16, f16, f32, f8_e4m3, f8_e8m0, u8, i8, i32, i64, f4_e2m1 };

std::string_view name_of(StoredType type);

/// A tensor that is known to lie inside its file.
struct StoredTensor {
    std::shared_ptr<const File> file;
    uint64_t offset = 0;
    StoredType type = StoredType::f32;
    Shape shape;

    /// Fills `values` from the value with the flat index `first` on. FP8 and FP4 values come without their scales.
    void read(int64_t first, std::span<float> values) const;
};

using Checkpoint = std::map<std::string, StoredTensor>;

/// The safetensors files of the checkpoint in `folder`: those that its index names, or else the single one.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

/// Reads and checks the headers of all those files.
Checkpoint open_checkpoint(const std::filesystem::path& folder);

}  // namespace moe::hub
