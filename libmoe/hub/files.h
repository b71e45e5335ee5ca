// What downloads and conversions ask of the file system.
#pragma once

#include <vector>

#include "core/file.h"
#include "libmoe/json/field.h"

namespace moe::hub {

/// A new temporary folder that goes with this object.
class ScratchFolder {
public:
    ScratchFolder();
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

/// Empty for anything that is not a readable folder.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// Throws for what a failed download leaves in place of a file: a Git LFS pointer or a web page.
void refuse_stand_in(const File& file);

Field read_json(const std::filesystem::path& path, uint64_t max_bytes = Field::small_bytes);

bool has_size(const std::filesystem::path& path, uint64_t size_bytes);

/// Throws unless the disk that holds `folder` has room for `size_bytes` more.
void require_free_space(const std::filesystem::path& folder, uint64_t size_bytes);

/// Whether a path that someone else chose stays inside the folder it is joined to, and is fit to print.
bool is_safe_relative_path(std::string_view path);

}  // namespace moe::hub
