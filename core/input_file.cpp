#include "core/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace moe {

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer. Regular files ignore the flag.
    descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor_ < 0) {
        throw bad_input("cannot open {}: {}", path_.string(), std::generic_category().message(errno));
    }
    struct stat status {};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(descriptor_);
        throw bad_input("{} is {}; expected a file", path_.string(),
                        S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
    }
    size_bytes_ = status.st_size;
}

InputFile::~InputFile() {
    close(descriptor_);
}

void InputFile::read(uint64_t offset, std::span<std::byte> target) const {
    while (!target.empty()) {
        const ssize_t count = pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
        if (count < 0 && errno == EINTR) {
            continue;
        }
        if (count <= 0) {
            throw failure("cannot read {} at byte {}: {}", path_.string(), offset,
                          count == 0 ? "the file has shrunk" : std::generic_category().message(errno));
        }
        offset += count;
        target = target.subspan(count);
    }
}

void InputFile::forget(uint64_t offset, uint64_t size_bytes) const {
    posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size_bytes), POSIX_FADV_DONTNEED);
}

}  // namespace moe
