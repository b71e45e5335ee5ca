#include "libmoe/gguf/gguf.h"

#include "core/error.h"

namespace moe {
namespace {

std::string part_suffix(int64_t index, int64_t count) {
    return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

GgufFile::GgufFile(const std::filesystem::path& path) {
    GgufHeader header = read_gguf_header(parts_.emplace_back(path));
    metadata_ = std::move(header.metadata);
    const int64_t part_count = metadata_.integer("split.count", 1);
    if (part_count > 1) {
        open_split_set(path, part_count);
    } else {
        add_tensors(std::move(header.tensors));
    }
}

void GgufFile::open_split_set(const std::filesystem::path& any_part, int64_t count) {
    std::string stem = any_part.string();
    const auto own_index = static_cast<uint16_t>(metadata_.integer("split.no"));
    const std::string own_suffix = part_suffix(own_index, count);
    if (!stem.ends_with(own_suffix)) {
        throw bad_input("{} is part {} of {}, so its name must end in {} for the other parts to be found", stem,
                        own_index + 1, count, own_suffix);
    }
    stem.resize(stem.size() - own_suffix.size());

    const int64_t tensor_count = metadata_.integer("split.tensors.count");
    parts_.clear();
    for (int64_t index = 0; index < count; ++index) {
        const std::string path = stem + part_suffix(index, count);
        if (std::error_code error; !std::filesystem::exists(path, error)) {
            throw bad_input("part {} of {} is missing: {}; download it into the same folder", index + 1, count, path);
        }
        GgufHeader header = read_gguf_header(parts_.emplace_back(path));
        if (header.metadata.integer("split.no", -1) != index || header.metadata.integer("split.count", 0) != count ||
            header.metadata.integer("split.tensors.count", -1) != tensor_count) {
            throw bad_input("{} is not part {} of the same model as {}; download all parts from one place", path,
                            index + 1, any_part.string());
        }
        add_tensors(std::move(header.tensors));
        if (index == 0) {
            metadata_ = std::move(header.metadata);
        }
    }
    if (std::ssize(tensors_) != tensor_count) {
        throw bad_input("the parts of {} hold {} tensors; expected {}. Download all parts from one place", stem,
                        tensors_.size(), tensor_count);
    }
}

void GgufFile::add_tensors(std::vector<TensorInfo> tensors) {
    for (TensorInfo& tensor : tensors) {
        if (!index_by_name_.emplace(tensor.name, tensors_.size()).second) {
            throw bad_input("{} holds a second tensor named {}", tensor.file->path().string(), tensor.name);
        }
        tensors_.push_back(std::move(tensor));
    }
}

uint64_t GgufFile::size_bytes() const {
    uint64_t total = 0;
    for (const File& part : parts_) {
        total += part.size_bytes();
    }
    return total;
}

const TensorInfo* GgufFile::find(const std::string& name) const {
    const auto entry = index_by_name_.find(name);
    return entry == index_by_name_.end() ? nullptr : &tensors_[entry->second];
}

}  // namespace moe
