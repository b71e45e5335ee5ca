#include "libmoe/hub/download/remote_header.h"

#include <algorithm>
#include <cstring>

#include "core/units.h"
#include "libmoe/gguf/gguf_header.h"
#include "libmoe/hub/download/backoff.h"

namespace moe::hub {
namespace {

constexpr uint64_t least_step_bytes = 64 * kibibyte;  ///< The whole header of a part that holds only tensors.
constexpr uint64_t max_step_bytes = 4 * mebibyte;

/// Ends a transfer from a server that ignores ranges.
struct Enough {};

/// The start of a remote file, which grows in ever larger steps as it is read.
class RemoteStart {
public:
    RemoteStart(Repository& repository, const RemoteFile& file, const Options& options)
        : repository_(repository), file_(file), options_(options) {}

    void read(uint64_t offset, std::span<std::byte> target) {
        if (const uint64_t end = offset + target.size(); end > held_.size()) {
            download_to(std::min(end + std::clamp<uint64_t>(3 * held_.size(), least_step_bytes, max_step_bytes),
                                 file_.size_bytes));
        }
        std::memcpy(target.data(), held_.data() + offset, target.size());
    }

    std::string first(uint64_t size_bytes) const { return held_.substr(0, size_bytes); }

private:
    void download_to(uint64_t end) {
        const auto tick = [&] { options_.progress("reading the header of " + file_.path, 0, 0); };
        const auto receive = [&](uint64_t offset, std::string_view bytes) {
            if (offset > held_.size()) {
                throw failure("the server sent {} from byte {}, expected byte {}", file_.path, offset, held_.size());
            }
            held_ += bytes.substr(std::min<uint64_t>(held_.size() - offset, bytes.size()), end - held_.size());
            if (offset + bytes.size() > end) {
                throw Enough();
            }
        };
        for (Backoff backoff(options_); held_.size() < end;) {
            try {
                repository_.read(
                    file_, {.url = "", .first_byte = held_.size(), .end_byte = end, .receive = receive, .tick = tick});
                if (held_.size() < end) {
                    throw NetworkError(fmt::format("{} ended after {} of {} bytes", file_.path, held_.size(), end));
                }
            } catch (const Enough&) {
                return;
            } catch (const NetworkError& error) {
                backoff.after(error, tick);
            }
        }
    }

    Repository& repository_;
    const RemoteFile& file_;
    const Options& options_;
    std::string held_;
};

}  // namespace

std::string download_gguf_header(Repository& repository, const RemoteFile& file, const Options& options) {
    RemoteStart start(repository, file, options);
    const auto read = [&](uint64_t offset, std::span<std::byte> target) { start.read(offset, target); };
    return start.first(read_gguf_header(ByteSource{file.path + " on the hub", file.size_bytes, read}).size_bytes);
}

}  // namespace moe::hub
