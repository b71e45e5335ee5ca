#include "libmoe/api/saved_sequence.h"

#include <array>
#include <bit>
#include <cstring>

#include "libmoe/api/boundary.h"

namespace moe::api {
namespace {

constexpr std::array<char, 4> signature = {'M', 'O', 'E', 'S'};
constexpr uint32_t format_version = 1;

struct Header {
    std::array<char, 4> signature;
    uint32_t version;
    uint64_t fingerprint;
    uint64_t checksum;  ///< of the state
    int32_t length;
    uint16_t key_type;
    uint16_t value_type;
};

/// FNV-1a's steps, over words rather than bytes, since a state may have gigabytes. It is for accidents only.
uint64_t hash_of(std::span<const std::byte> bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof hash) {
        uint64_t word = 0;
        std::memcpy(&word, &bytes[offset], std::min(sizeof word, bytes.size() - offset));
        hash = std::rotl(hash ^ word, 29) * 0x100000001b3;
    }
    return hash;
}

}  // namespace

uint64_t fingerprint_of(const GgufFile& file) {
    const auto hash_of_text = [](std::string_view text) { return hash_of(std::as_bytes(std::span(text))); };
    uint64_t sum = hash_of_text(file.metadata().string("general.name", ""));
    for (const TensorInfo& tensor : file.tensors()) {
        sum += hash_of_text(fmt::format("{} {}", tensor.name, tensor.type_id)) ^
               hash_of(std::as_bytes(std::span(tensor.shape)));
    }
    return sum;
}

size_t encoded_bytes(size_t state_bytes) {
    return sizeof(Header) + state_bytes;
}

void encode(const SavedSequence& saved, uint64_t fingerprint, std::span<std::byte> target) {
    const Header header = {signature,
                           format_version,
                           fingerprint,
                           hash_of(saved.state),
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
    if (header.version != format_version) {
        throw bad_input("the saved sequence has version {}; this libmoe reads {}", header.version, format_version);
    }
    if (header.fingerprint != fingerprint) {
        throw bad_input("the sequence was saved from another model");
    }
    const std::span<const std::byte> state = bytes.subspan(sizeof header);
    if (header.checksum != hash_of(state)) {
        throw bad_input("the saved sequence is cut short or damaged");
    }
    const auto type_of = [](int number) {
        return static_cast<CacheType>(in_range(number, 0, static_cast<int>(CacheType::q4_0), "a saved cache type"));
    };
    return {header.length, {state.begin(), state.end()}, {type_of(header.key_type), type_of(header.value_type)}};
}

}  // namespace moe::api
