// The files that the program writes. None replaces a file of another kind, or one that is read-only.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace moe::program {

struct FileKind {
    std::string_view name;                       ///< with its article
    bool (*is_start)(std::string_view content);  ///< of a file of this kind; it is shown 4 MiB at most
};

extern const FileKind placement_kind;
/// For files of our own, in the cache.
extern const FileKind any_kind;

/// A file that takes the place of an old one only when it is whole, and keeps that one's mode and owner. A link stays,
/// and leads to the new file. Pipes, terminals and standard output are written directly.
class OutputFile {
public:
    /// Throws bad input if the file cannot be written, or may not be replaced.
    OutputFile(const std::filesystem::path& path, const FileKind& kind);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile();

    /// Whether an old file with something in it is yet to be replaced.
    bool hides_old_file() const { return has_old_file_ && !draft_.empty(); }

    /// If it throws, a regular file has none of the bytes.
    void write(std::span<const std::byte> bytes);
    void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
    /// Takes that place now, for a file that is of use however far it gets. More may be written.
    void publish();
    void finish();

private:
    void open_draft(const FileKind& kind);

    std::filesystem::path path_;    ///< as the user named it
    std::filesystem::path target_;  ///< where its links lead; empty if it is written directly
    std::filesystem::path draft_;
    int descriptor_ = -1;
    size_t size_bytes_ = 0;
    bool has_old_file_ = false;
};

void write_text(const std::filesystem::path& path, std::string_view text, const FileKind& kind = any_kind);

/// Refuses now what `OutputFile` would refuse after a long job.
void check_output(const std::filesystem::path& path, const FileKind& kind);

/// Refuses an output that is also an input.
void refuse_to_overwrite(const std::filesystem::path& input, const std::filesystem::path& output);

}  // namespace moe::program
