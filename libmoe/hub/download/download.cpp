#include "libmoe/hub/download/download.h"

#include <algorithm>

#include "core/units.h"
#include "libmoe/hub/download/backoff.h"
#include "libmoe/hub/download/sha256.h"
#include "libmoe/hub/files.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

Sha256 hash_contents(const File& file, const Progress& progress) {
    const uint64_t size_bytes = file.size_bytes();
    Sha256 hash;
    std::string chunk;
    for (uint64_t done = 0; done < size_bytes; done += chunk.size()) {
        chunk.resize(std::min(size_bytes - done, mebibyte));
        file.read(done, chunk.data(), chunk.size());
        hash.add(chunk);
        progress("checking", done + chunk.size(), size_bytes);
    }
    return hash;
}

/// "NAME.TAG.partial". Publishers replace files under the same name, and the tag keeps the versions apart.
fs::path partial_path(const RemoteFile& file, const fs::path& folder) {
    const std::string tag = tag_of(fmt::format("{} {}", file.size_bytes, file.version));
    return folder / fmt::format("{}.{}{}", file.path, tag, partial_suffix);
}

/// The download of one file.
class Transfer {
public:
    /// `report` hears how many bytes of the file there are.
    Transfer(Repository& repository, const RemoteFile& file, const fs::path& folder, const Options& options,
             std::function<void(uint64_t)> report)
        : repository_(repository),
          file_(file),
          options_(options),
          report_(std::move(report)),
          destination_(folder / file.path),
          partial_(partial_path(file, folder), File::Mode::update),
          hash_(hash_contents(partial_, options.progress)),
          held_bytes_(partial_.size_bytes()) {}

    void run() {
        remove_other_versions();
        const bool resumed = held_bytes_ > 0;
        bool intact = complete();
        if (!intact && resumed) {
            options_.note(fmt::format("the earlier download of {} was damaged; starting it again", file_.path));
            start_over();
            intact = complete();
        }
        if (!intact) {
            fs::remove(partial_.path());
            throw failure("{} arrived damaged and was discarded: its SHA-256 is not {}", file_.path, file_.sha256);
        }
        partial_.publish_as(destination_);
    }

private:
    /// Fetches the rest of the file, and tells whether the whole is right.
    bool complete() {
        const auto tick = [&] { report_(held_bytes_); };
        const auto receive = [&](uint64_t offset, std::string_view bytes) { take(offset, bytes); };
        Backoff backoff(options_);
        uint64_t furthest_bytes = held_bytes_;
        while (held_bytes_ < file_.size_bytes) {
            try {
                const bool is_large = file_.size_bytes > options_.range_bytes;
                const uint64_t end = std::min(file_.size_bytes, held_bytes_ + options_.range_bytes);
                repository_.read(file_, {.url = "",
                                         .first_byte = held_bytes_,
                                         .end_byte = is_large ? end : 0,
                                         .receive = receive,
                                         .tick = tick});
                if (held_bytes_ < end) {
                    throw NetworkError(
                        fmt::format("{} ended after {} of {} bytes", file_.path, held_bytes_, file_.size_bytes));
                }
            } catch (const NetworkError& error) {
                if (held_bytes_ > furthest_bytes) {
                    furthest_bytes = held_bytes_;
                    backoff.reset();
                }
                backoff.after(error, tick);
            }
        }
        return held_bytes_ == file_.size_bytes && (file_.sha256.empty() || hash_.finish() == file_.sha256);
    }

    void take(uint64_t offset, std::string_view bytes) {
        if (offset == 0 && held_bytes_ > 0) {  // The server ignores ranges.
            start_over();
        }
        if (offset != held_bytes_) {
            throw failure("the server sent {} from byte {}, expected byte {}", file_.path, offset, held_bytes_);
        }
        if (bytes.size() > file_.size_bytes - held_bytes_) {
            start_over();
            throw failure("the server sent more of {} than the {} bytes that it lists", file_.path, file_.size_bytes);
        }
        partial_.write(offset, bytes);
        hash_.add(bytes);
        held_bytes_ += bytes.size();
        report_(held_bytes_);
    }

    void start_over() {
        partial_.resize(0);
        hash_ = Sha256();
        held_bytes_ = 0;
    }

    void remove_other_versions() const {
        for (const fs::directory_entry& entry : fs::directory_iterator(destination_.parent_path())) {
            const fs::path& path = entry.path();
            if (path.extension() == partial_suffix && path.stem().stem() == destination_.filename() &&
                path.filename() != partial_.path().filename()) {
                fs::remove(path);
            }
        }
    }

    Repository& repository_;
    const RemoteFile& file_;
    const Options& options_;
    std::function<void(uint64_t)> report_;
    fs::path destination_;
    File partial_;
    Sha256 hash_;
    uint64_t held_bytes_;
};

/// Whether an earlier call finished this very version of the file. With no checksum to tell, the answer is no.
bool is_present(const RemoteFile& file, const fs::path& folder, const Progress& progress) {
    return !file.sha256.empty() && has_size(folder / file.path, file.size_bytes) &&
           hash_contents(File(folder / file.path, File::Mode::read), progress).finish() == file.sha256;
}

}  // namespace

uint64_t total_bytes(const RemoteFiles& files) {
    uint64_t total = 0;
    for (const RemoteFile& file : files) {
        total += file.size_bytes;
    }
    return total;
}

uint64_t missing_bytes(const RemoteFiles& files, const fs::path& folder) {
    uint64_t missing = 0;
    for (const RemoteFile& file : files) {
        if (!has_size(folder / file.path, file.size_bytes)) {
            const fs::path partial = partial_path(file, folder);
            missing += file.size_bytes - std::min(file.size_bytes, fs::exists(partial) ? fs::file_size(partial) : 0);
        }
    }
    return missing;
}

void download(Repository& repository, const RemoteFiles& files, const fs::path& folder, const Options& options) {
    // Outdated files all go first, so that an interruption never leaves the parts of two versions side by side.
    RemoteFiles missing;
    for (const RemoteFile& file : files) {
        if (!is_present(file, folder, options.progress)) {
            fs::remove(folder / file.path);
            missing.push_back(file);
        }
    }
    const uint64_t all_bytes = total_bytes(files);
    uint64_t finished_bytes = all_bytes - total_bytes(missing);
    const auto report = [&](uint64_t held_bytes) {
        options.progress("downloading", finished_bytes + held_bytes, all_bytes);
    };
    for (const RemoteFile& file : missing) {
        Transfer(repository, file, folder, options, report).run();
        finished_bytes += file.size_bytes;
    }
}

}  // namespace moe::hub
