#include "libmoe/hub/files.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"

namespace moe::hub {

ScratchFolder::ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "libmoe-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
        throw failure("cannot create {}: {}", pattern, last_error());
    }
    path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
        names.push_back(entry->path().filename());
    }
    return names;
}

void refuse_stand_in(const File& file) {
    std::string start(std::min<uint64_t>(file.size_bytes(), 64), '\0');
    file.read(0, start.data(), start.size());
    start.erase(0, start.find_first_not_of(" \t\r\n"));
    if (start.starts_with("version https://git-lfs")) {
        throw bad_input("{} is a Git LFS pointer: run `git lfs pull` to get the file itself", file.path().native());
    }
    if (start.starts_with('<')) {
        throw bad_input("{} is a web page, which a failed download can leave: download the file again",
                        file.path().native());
    }
}

Field read_json(const std::filesystem::path& path, uint64_t max_bytes) {
    const File file(path);
    refuse_stand_in(file);
    return Field::parse(file.read_all(max_bytes), path.filename(), max_bytes);
}

bool has_size(const std::filesystem::path& path, uint64_t size_bytes) {
    std::error_code error;
    return std::filesystem::file_size(path, error) == size_bytes && !error;
}

void require_free_space(const std::filesystem::path& folder, uint64_t size_bytes) {
    const uint64_t free_bytes = std::filesystem::space(folder).available;
    if (free_bytes < size_bytes) {
        throw failure("not enough disk space in {}: {} is needed and {} is free", folder.native(),
                      format_bytes(size_bytes), format_bytes(free_bytes));
    }
}

bool is_safe_relative_path(std::string_view path) {
    constexpr size_t max_path_length = 1024;
    const auto is_odd = [](unsigned char letter) { return std::iscntrl(letter) != 0 || letter == '\\'; };
    if (path.size() > max_path_length || std::ranges::any_of(path, is_odd)) {
        return false;
    }
    const std::string enclosed = fmt::format("/{}/", path);
    return enclosed.find("//") == std::string::npos && enclosed.find("/./") == std::string::npos &&
           enclosed.find("/../") == std::string::npos;
}

}  // namespace moe::hub
