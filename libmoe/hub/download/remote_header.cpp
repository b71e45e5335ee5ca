// A GGUF header does not give its own length, so the way to its end leads through every entry:
//
//   "GGUF", version (4 bytes), number of tensors (8), number of keys (8)
//   each key      name, kind (4), value; a string is its length (8) and bytes, a list its kind (4), count (8) and items
//   each tensor   name, number of axes (4), the axes (8 each), type (4), offset (8)
#include "libmoe/hub/download/remote_header.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/units.h"
#include "libmoe/hub/download/backoff.h"

namespace moe::hub {
namespace {

constexpr uint64_t max_header_bytes = 64 * mebibyte;
constexpr uint64_t least_step_bytes = 64 * kibibyte;  ///< The whole header of a part that holds only tensors.
constexpr uint64_t max_step_bytes = 4 * mebibyte;
constexpr uint32_t string_kind = 8;
constexpr uint32_t list_kind = 9;
/// The size of a value of each kind; of a string, the least.
constexpr std::array<uint64_t, 13> kind_bytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

/// Ends a transfer from a server that ignores ranges.
struct Enough {};

/// Goes through a remote file from its start, and keeps what it has passed.
class RemoteCursor {
public:
    RemoteCursor(Repository& repository, const RemoteFile& file, const Options& options)
        : repository_(repository), file_(file), options_(options) {}

    Error damaged(std::string_view detail) const {
        return bad_input("{} on the hub is damaged: {}", file_.path, detail);
    }

    /// Throws unless `count` things of at least `each_bytes` could follow.
    void expect(uint64_t count, uint64_t each_bytes) const {
        if (count > (limit_bytes() - position_) / each_bytes) {
            throw damaged(fmt::format("its header goes on beyond {} bytes", limit_bytes()));
        }
    }

    void skip(uint64_t count, uint64_t each_bytes = 1) {
        expect(count, each_bytes);
        position_ += count * each_bytes;
    }

    template <class Number>
    Number number() {
        skip(sizeof(Number));
        catch_up();
        Number value = 0;
        std::memcpy(&value, &held_[position_ - sizeof value], sizeof value);
        return value;
    }

    void skip_string() { skip(number<uint64_t>()); }

    std::string finish() {
        catch_up();
        held_.resize(position_);
        return std::move(held_);
    }

private:
    uint64_t limit_bytes() const { return std::min(file_.size_bytes, max_header_bytes); }

    void catch_up() {
        if (held_.size() < position_) {
            const uint64_t step_bytes = std::clamp<uint64_t>(3 * held_.size(), least_step_bytes, max_step_bytes);
            download_to(std::min(position_ + step_bytes, limit_bytes()));
        }
    }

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
    uint64_t position_ = 0;
};

void skip_value(RemoteCursor& cursor) {
    auto kind = cursor.number<uint32_t>();
    uint64_t count = 1;
    if (kind == list_kind) {
        kind = cursor.number<uint32_t>();
        count = cursor.number<uint64_t>();
    }
    if (kind >= kind_bytes.size() || kind == list_kind) {
        throw cursor.damaged(fmt::format("it has metadata of the unknown type {}", kind));
    }
    if (kind != string_kind) {
        return cursor.skip(count, kind_bytes[kind]);
    }
    for (cursor.expect(count, kind_bytes[kind]); count > 0; --count) {
        cursor.skip_string();
    }
}

}  // namespace

std::string download_gguf_header(Repository& repository, const RemoteFile& file, const Options& options) {
    constexpr uint32_t signature = 0x46554747;  // "GGUF"
    RemoteCursor cursor(repository, file, options);
    if (cursor.number<uint32_t>() != signature) {
        throw cursor.damaged("it does not begin with \"GGUF\"");
    }
    if (const auto version = cursor.number<uint32_t>(); version != 2 && version != 3) {
        throw bad_input("{} has GGUF version {}, expected 2 or 3, little-endian", file.path, version);
    }
    auto tensors = cursor.number<uint64_t>();
    auto keys = cursor.number<uint64_t>();
    cursor.expect(std::max(tensors, keys), sizeof(uint64_t));
    for (; keys > 0; --keys) {
        cursor.skip_string();
        skip_value(cursor);
    }
    for (; tensors > 0; --tensors) {
        cursor.skip_string();
        cursor.skip(cursor.number<uint32_t>(), sizeof(uint64_t));
        cursor.skip(sizeof(uint32_t) + sizeof(uint64_t));
    }
    return cursor.finish();
}

}  // namespace moe::hub
