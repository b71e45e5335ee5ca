#include "core/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/error.h"
#include "core/units.h"

namespace moe::hub {
namespace {

constexpr size_t max_path_length = 1024;

std::string last_error() {
    return std::generic_category().message(errno);
}

int open_for_reading(const std::filesystem::path& path) {
    std::error_code ignored;
    if (const auto status = std::filesystem::status(path, ignored); exists(status) && !is_regular_file(status)) {
        throw bad_input("{} is a folder, a pipe or a device, expected a file", path.native());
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
    const auto is_odd = [](unsigned char letter) { return std::iscntrl(letter) != 0 || letter == '\\'; };
    if (path.size() > max_path_length || std::ranges::any_of(path, is_odd)) {
        return false;
    }
    const std::string enclosed = fmt::format("/{}/", path);
    return enclosed.find("//") == std::string::npos && enclosed.find("/./") == std::string::npos &&
           enclosed.find("/../") == std::string::npos;
}

}  // namespace moe::hub
