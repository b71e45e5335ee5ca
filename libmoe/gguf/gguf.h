#pragma once

#include <deque>
#include <unordered_map>

#include "libmoe/gguf/gguf_header.h"

namespace moe {

/// A model's metadata and list of tensors, from one GGUF file or a split set. Opening it reads no weights.
class GgufFile {
public:
    /// Any part of a split set opens all of it.
    explicit GgufFile(const std::filesystem::path& path);

    const Metadata& metadata() const { return metadata_; }
    const std::vector<TensorInfo>& tensors() const { return tensors_; }
    const std::deque<File>& parts() const { return parts_; }
    uint64_t size_bytes() const;

    /// For what is known of the model from outside the file.
    void set_key(std::string key, Metadata::Value value) { metadata_.set(std::move(key), std::move(value)); }

    /// The tensor with this name, or null.
    const TensorInfo* find(const std::string& name) const;

private:
    void open_split_set(const std::filesystem::path& any_part, int64_t count);
    void add_tensors(std::vector<TensorInfo> tensors);

    std::deque<File> parts_;
    Metadata metadata_;
    std::vector<TensorInfo> tensors_;
    std::unordered_map<std::string, size_t> index_by_name_;
};

}  // namespace moe
