#include "core/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"

namespace moe {
namespace {

int open_for_reading(const std::filesystem::path& path) {
    std::error_code ignored;
    if (const auto status = std::filesystem::status(path, ignored); exists(status) && !is_regular_file(status)) {
        throw bad_input("{} is {}; expected a file", path.native(),
                        is_directory(status) ? "a folder" : "a pipe or device");
    }
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        throw bad_input("cannot open {}: {}", path.native(), last_error());
    }
    return descriptor;
}

int open_for_update(const std::filesystem::path& path) {
    std::error_code error;
    if (path.has_parent_path()) {
        std::filesystem::create_directories(path.parent_path(), error);
    }
    const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        throw failure("cannot create {}: {}", path.native(), error ? error.message() : last_error());
    }
    return descriptor;
}

int open_in_memory(const std::filesystem::path& label) {
    const int descriptor = memfd_create("libmoe", MFD_CLOEXEC);
    if (descriptor < 0) {
        throw failure("cannot create {} in memory: {}", label.filename().native(), last_error());
    }
    return descriptor;
}

int open_as(const std::filesystem::path& path, File::Mode mode) {
    if (mode == File::Mode::memory) {
        return open_in_memory(path);
    }
    return mode == File::Mode::read ? open_for_reading(path) : open_for_update(path);
}

}  // namespace

File::File(std::filesystem::path path, Mode mode) : path_(std::move(path)), descriptor_(open_as(path_, mode)) {}

File::~File() {
    close(descriptor_);
}

std::filesystem::path File::descriptor_path() const {
    return fmt::format("/proc/self/fd/{}", descriptor_);
}

uint64_t File::size_bytes() const {
    struct stat status = {};
    if (fstat(descriptor_, &status) != 0) {
        fail("examine");
    }
    return status.st_size;
}

void File::read(uint64_t offset, void* destination, size_t count) const {
    for (size_t done = 0; done < count;) {
        const ssize_t step = pread(descriptor_, static_cast<char*>(destination) + done, count - done, offset + done);
        if (step > 0) {
            done += step;
        } else if (step == 0) {
            throw bad_input("{} is truncated: it has {} bytes, expected at least {}", path_.native(), size_bytes(),
                            offset + count);
        } else if (errno != EINTR) {
            fail("read");
        }
    }
}

void File::read_ahead(uint64_t offset, uint64_t size_bytes) const {
    std::byte last{};
    if (const iovec probe = {&last, 1};
        preadv2(descriptor_, &probe, 1, static_cast<off_t>(offset + size_bytes - 1), RWF_NOWAIT) == 1) {
        return;  // It is cached already, and asking for each page would slow a warm load by a tenth.
    }
    constexpr uint64_t piece_bytes = 128 * kibibyte;  // Linux cuts a longer request short on some disks.
    for (const uint64_t end = offset + size_bytes; offset < end; offset += piece_bytes) {
        posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(std::min(piece_bytes, end - offset)),
                      POSIX_FADV_WILLNEED);
    }
}

void File::forget(uint64_t offset, uint64_t size_bytes) const {
    posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size_bytes), POSIX_FADV_DONTNEED);
}

std::string File::read_all(uint64_t max_bytes) const {
    const uint64_t count = size_bytes();
    if (count > max_bytes) {
        throw bad_input("{} has {}, expected at most {}", path_.native(), format_bytes(count), format_bytes(max_bytes));
    }
    std::string text(count, '\0');
    read(0, text.data(), text.size());
    return text;
}

void File::write(uint64_t offset, std::string_view bytes) {
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t step = pwrite(descriptor_, bytes.data() + done, bytes.size() - done, offset + done);
        if (step >= 0) {
            done += step;
        } else if (errno != EINTR) {
            fail("write");
        }
    }
}

void File::start_flushing(uint64_t offset, uint64_t size_bytes) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size_bytes), SYNC_FILE_RANGE_WRITE);
}

void File::resize(uint64_t size_bytes) {
    if (ftruncate(descriptor_, static_cast<off_t>(size_bytes)) != 0) {
        fail("resize");
    }
}

bool File::try_lock() {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
        return true;
    }
    if (errno != EWOULDBLOCK) {
        fail("lock");
    }
    return false;
}

void File::publish_as(const std::filesystem::path& destination) {
    if (fdatasync(descriptor_) != 0) {
        fail("write");
    }
    if (rename(path_.c_str(), destination.c_str()) != 0) {
        throw failure("cannot create {}: {}", destination.native(), last_error());
    }
    path_ = destination;
}

void File::fail(std::string_view verb) const {
    throw failure("cannot {} {}: {}", verb, path_.native(), last_error());
}

}  // namespace moe
