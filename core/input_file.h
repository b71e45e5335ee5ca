#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace moe {

/// A regular file, open for reading from any number of threads.
class InputFile {
public:
    explicit InputFile(std::filesystem::path path);
    InputFile(const InputFile&) = delete;
    InputFile& operator=(const InputFile&) = delete;
    ~InputFile();

    const std::filesystem::path& path() const { return path_; }
    uint64_t size_bytes() const { return size_bytes_; }

    /// Fills all of `target`, or throws.
    void read(uint64_t offset, std::span<std::byte> target) const;

    /// Lets the system drop its cached copy of a range.
    void forget(uint64_t offset, uint64_t size_bytes) const;

private:
    std::filesystem::path path_;
    int descriptor_ = -1;
    uint64_t size_bytes_ = 0;
};

}  // namespace moe
