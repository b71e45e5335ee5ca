// Parses the header of one GGUF file. The file is untrusted: every count is checked before it is used.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/metadata.h"
#include "core/weight_type.h"

namespace moe {

struct TensorInfo {
    std::string name;
    std::vector<int64_t> shape;      ///< fastest axis first
    uint32_t type_id = 0;            ///< as GGUF numbers it
    std::optional<WeightType> type;  ///< empty for a type that does not run
    uint64_t size_bytes = 0;         ///< likewise 0
    uint64_t offset = 0;             ///< from the start of `file`
    const File* file = nullptr;

    std::string type_name() const;
    bool has_ik_llama_type() const;
    /// F8_E4M3 has no kernels and so no `type`, but it has a size, and the loader converts it.
    bool is_fp8() const { return type_id == 43; }
    /// Nor has I32.
    bool is_integer() const { return type_id == 26; }
};

struct GgufHeader {
    Metadata metadata;
    std::vector<TensorInfo> tensors;
    uint64_t size_bytes = 0;  ///< up to the end of the list of tensors
};

/// A file, wherever it lies.
struct ByteSource {
    std::string name;
    uint64_t size_bytes;
    /// It is asked for ascending ranges that lie within the file.
    std::function<void(uint64_t offset, std::span<std::byte> target)> read;
};

/// The tensors have no `file`.
GgufHeader read_gguf_header(const ByteSource& source);
GgufHeader read_gguf_header(const File& file);

}  // namespace moe
