#include "libmoe/api/saved_sequence.h"

#include <array>
#include <cstring>

#include "libmoe/api/boundary.h"

namespace moe::api {
namespace {

constexpr std::array<char, 4> signature = {'M', 'O', 'E', 'S'};
/// Version 1 keeps every position of a window layer. The decoder tells the two apart by their sizes.
constexpr uint32_t format_version = 2;

struct Header {
    std::array<char, 4> signature;
    uint32_t version;
    uint64_t fingerprint;
    uint64_t checksum;  ///< of the state
    int32_t length;
    uint16_t key_type;
    uint16_t value_type;
};

}  // namespace

size_t encoded_bytes(size_t state_bytes) {
    return sizeof(Header) + state_bytes;
}

void encode(const SavedSequence& saved, uint64_t fingerprint, std::span<std::byte> target) {
    const Header header = {signature,
                           format_version,
                           fingerprint,
                           checksum_of(saved.state),
                           saved.length,
                           static_cast<uint16_t>(saved.cache_types.keys),
                           static_cast<uint16_t>(saved.cache_types.values)};
    std::memcpy(target.data(), &header, sizeof header);
    std::ranges::copy(saved.state, target.begin() + sizeof header);
}

SavedSequence decode_sequence(std::span<const std::byte> bytes, uint64_t fingerprint) {
    Header header{};
    if (bytes.size() >= sizeof header) {
        std::memcpy(&header, bytes.data(), sizeof header);
    }
    if (header.signature != signature) {
        throw bad_input("these {} bytes are not a saved sequence", bytes.size());
    }
    if (header.version < 1 || header.version > format_version) {
        throw bad_input("the saved sequence has version {}; this libmoe reads 1 to {}", header.version, format_version);
    }
    if (header.fingerprint != fingerprint) {
        throw bad_input("the sequence was saved from another model");
    }
    const std::span<const std::byte> state = bytes.subspan(sizeof header);
    if (header.checksum != checksum_of(state)) {
        throw bad_input("the saved sequence is cut short or damaged");
    }
    const auto type_of = [](int number) {
        return static_cast<CacheType>(in_range(number, 0, static_cast<int>(CacheType::q4_0), "a saved cache type"));
    };
    return {header.length, {state.begin(), state.end()}, {type_of(header.key_type), type_of(header.value_type)}};
}

}  // namespace moe::api
