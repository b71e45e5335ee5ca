#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace moe {

/// Ends the name of every file that is still being written.
constexpr std::string_view partial_suffix = ".partial";

/// An open regular file, which any number of threads may read. Errors name it.
class File {
public:
    enum class Mode {
        read,
        update,  ///< Read and write. A missing file is created, with its folders.
        memory,  ///< Read and write, on no disk: the path is only a label.
    };

    explicit File(std::filesystem::path path, Mode mode = Mode::read);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    const std::filesystem::path& path() const { return path_; }
    /// Opens this very file, in this process alone.
    std::filesystem::path descriptor_path() const;
    uint64_t size_bytes() const;

    void read(uint64_t offset, void* destination, size_t count) const;
    void read(uint64_t offset, std::span<std::byte> target) const { read(offset, target.data(), target.size()); }
    /// Has the system begin to read a range into its cache.
    void read_ahead(uint64_t offset, uint64_t size_bytes) const;
    /// Lets the system drop its cached copy of a range.
    void forget(uint64_t offset, uint64_t size_bytes) const;
    /// The whole of a file that is meant to be small, such as a configuration.
    std::string read_all(uint64_t max_bytes) const;
    void write(uint64_t offset, std::string_view bytes);
    /// Has the system begin to put a range on the disk, and does not wait for that.
    void start_flushing(uint64_t offset, uint64_t size_bytes);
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

}  // namespace moe
