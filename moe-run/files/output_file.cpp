#include "moe-run/files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"
#include "placement/placement_file.h"

namespace moe::program {
namespace {

namespace fs = std::filesystem;

std::string cannot_write(const fs::path& path) {
    return fmt::format("cannot write {}: {}", path.native(), last_error());
}

bool is_placement(std::string_view content) {
    try {
        read_placement(content, "");
        return true;
    } catch (const Error&) {
        return false;
    }
}

std::string start_of(const fs::path& path) {
    std::string content(4 * mebibyte, '\0');
    std::ifstream file(path, std::ios::binary);
    content.resize(file.read(content.data(), std::ssize(content)).gcount());
    return content;
}

/// The end of a chain of links, which need not exist.
fs::path target_of(fs::path path) {
    for (std::error_code error; fs::is_symlink(path, error);) {
        path = path.parent_path() / fs::read_symlink(path);
    }
    return path;
}

/// Standard output or error, if that is where a file such as /dev/stdout leads. Otherwise -1.
int stream_of(const struct stat& file) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
        if (struct stat open = {};
            fstat(stream, &open) == 0 && open.st_dev == file.st_dev && open.st_ino == file.st_ino) {
            return stream;
        }
    }
    return -1;
}

}  // namespace

const FileKind placement_kind = {"a placement file", is_placement};
const FileKind any_kind = {"a file", [](std::string_view) { return true; }};

OutputFile::OutputFile(const fs::path& path, const FileKind& kind) : path_(path) {
    std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files is then an error, like a full disk.
    struct stat old = {};
    const bool exists = stat(path.c_str(), &old) == 0;
    if (exists && stream_of(old) >= 0) {
        descriptor_ = fcntl(stream_of(old), F_DUPFD_CLOEXEC, 0);
    } else if (exists && S_ISBLK(old.st_mode)) {
        throw bad_input("{} is a disk, so it is left alone; name a file", path.native());
    } else if (exists && !S_ISREG(old.st_mode)) {
        descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    } else if (exists || (errno == ENOENT && path.has_filename())) {
        open_draft(kind);
    }
    if (descriptor_ < 0) {
        throw bad_input("{}", cannot_write(path));
    }
}

void OutputFile::open_draft(const FileKind& kind) {
    target_ = target_of(path_);
    struct stat old = {};
    const bool exists = stat(target_.c_str(), &old) == 0;
    has_old_file_ = exists && old.st_size > 0;
    if (has_old_file_ && !kind.is_start(start_of(target_))) {
        throw bad_input("{} exists and is not {}, so it is left alone; name another file, or delete it first",
                        path_.native(), kind.name);
    }
    // Root may write anything, so the mode is asked too.
    if (exists && ((old.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 || access(target_.c_str(), W_OK) != 0)) {
        throw bad_input("{} is read-only, so it is left alone; name another file", path_.native());
    }
    draft_ = fmt::format("{}.{}.partial", target_.native(), getpid());
    unlink(draft_.c_str());
    descriptor_ =
        open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (exists && descriptor_ >= 0) {
        const bool keeps_group =
            fchown(descriptor_, old.st_uid, old.st_gid) == 0 || fchown(descriptor_, geteuid(), old.st_gid) == 0;
        fchmod(descriptor_, old.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
    }
}

OutputFile::~OutputFile() {
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
    if (!draft_.empty()) {
        unlink(draft_.c_str());
    }
}

void OutputFile::write(std::span<const std::byte> bytes) {
    for (std::span<const std::byte> rest = bytes; !rest.empty();) {
        const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
        if (written < 0 && errno != EINTR) {
            const std::string message = cannot_write(path_);
            const bool is_cut = !target_.empty() && ftruncate(descriptor_, static_cast<off_t>(size_bytes_)) != 0;
            throw failure("{}{}", message, is_cut ? ", and its end is cut off" : "");
        }
        rest = rest.subspan(std::max<ssize_t>(written, 0));
    }
    size_bytes_ += bytes.size();
}

void OutputFile::publish() {
    if (!draft_.empty() && std::rename(draft_.c_str(), target_.c_str()) != 0) {
        throw failure("{}", cannot_write(path_));
    }
    draft_.clear();
}

void OutputFile::finish() {
    if (close(std::exchange(descriptor_, -1)) != 0) {
        throw failure("{}", cannot_write(path_));
    }
    publish();
}

void write_text(const fs::path& path, std::string_view text, const FileKind& kind) {
    OutputFile file(path, kind);
    file.write(text);
    file.finish();
}

void check_output(const fs::path& path, const FileKind& kind) {
    // The reader of a named pipe would take a trial for all that there is.
    if (std::error_code ignored; !fs::is_fifo(path, ignored)) {
        const OutputFile trial(path, kind);
    }
}

void refuse_to_overwrite(const fs::path& input, const fs::path& output) {
    std::error_code ignored;
    if (fs::is_regular_file(input, ignored) && fs::equivalent(input, output, ignored)) {
        throw bad_input("the output is {}, which is also an input", output.native());
    }
}

}  // namespace moe::program
