#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace moe::hub {

/// Ends the name of every file that is still being written.
constexpr std::string_view partial_suffix = ".partial";

/// An open file. Errors name it.
class File {
public:
    enum class Mode {
        read,
        update,  ///< Read and write. A missing file is created, with its folders.
        memory,  ///< Read and write, on no disk: the path is only a label.
    };

    File(std::filesystem::path path, Mode mode);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    const std::filesystem::path& path() const { return path_; }
    /// Opens this very file, in this process alone.
    std::filesystem::path descriptor_path() const;
    uint64_t size_bytes() const;

    void read(uint64_t offset, void* destination, size_t count) const;
    /// The whole of a file that is meant to be small, such as a configuration.
    std::string read_all(uint64_t max_bytes) const;
    void write(uint64_t offset, std::string_view bytes);
    /// What is added reads as zeros, and takes no room.
    void resize(uint64_t size_bytes);

    /// Takes the file's advisory lock until this object or the process ends. False if another holder has it.
    bool try_lock();

    /// Renames the file once its contents are on the disk, so that no crash leaves half of it under that name.
    void publish_as(const std::filesystem::path& destination);

private:
    [[noreturn]] void fail(std::string_view verb) const;

    std::filesystem::path path_;
    int descriptor_;
};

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

bool has_size(const std::filesystem::path& path, uint64_t size_bytes);

/// Throws unless the disk that holds `folder` has room for `size_bytes` more.
void require_free_space(const std::filesystem::path& folder, uint64_t size_bytes);

/// Whether a path that someone else chose stays inside the folder it is joined to, and is fit to print.
bool is_safe_relative_path(std::string_view path);

}  // namespace moe::hub
