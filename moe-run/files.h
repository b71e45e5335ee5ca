#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace moe::program {

/// All of a file or pipe. "-" is standard input.
std::string read_text(const std::string& path);

/// A regular file of text, small enough to be worth tokenizing.
std::string read_document(const std::string& path);

/// Replaces a file, as `OutputFile` does.
void write_text(const std::filesystem::path& path, std::string_view text);

/// One line of standard input, or nothing at its end. While it waits, Ctrl-C ends the program.
std::optional<std::string> read_line();

/// A file that takes the place of any old one only when it is whole.
class OutputFile {
public:
    explicit OutputFile(const std::filesystem::path& path);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile();

    void write(std::span<const std::byte> bytes);
    /// Takes that place now, for a file that is of use however far it gets. More may be written.
    void publish();
    void finish();

private:
    std::filesystem::path path_;
    std::filesystem::path draft_;  ///< empty for a pipe or device, which is written directly
    std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
};

}  // namespace moe::program
