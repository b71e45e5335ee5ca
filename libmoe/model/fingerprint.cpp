#include "libmoe/model/fingerprint.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "core/units.h"

namespace moe {

/// FNV-1a's steps, over words rather than bytes, since a state may have gigabytes.
uint64_t checksum_of(std::span<const std::byte> bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof hash) {
        uint64_t word = 0;
        std::memcpy(&word, &bytes[offset], std::min(sizeof word, bytes.size() - offset));
        hash = std::rotl(hash ^ word, 29) * 0x100000001b3;
    }
    return hash;
}

uint64_t fingerprint_of(const GgufFile& file) {
    const auto hash_of_text = [](std::string_view text) { return checksum_of(std::as_bytes(std::span(text))); };
    uint64_t sum = hash_of_text(file.metadata().string("general.name", ""));
    for (const TensorInfo& tensor : file.tensors()) {
        sum += hash_of_text(fmt::format("{} {}", tensor.name, tensor.type_id)) ^
               checksum_of(std::as_bytes(std::span(tensor.shape)));
    }
    return sum;
}

uint64_t identity_of(const GgufFile& file) {
    constexpr uint64_t sample_bytes = 4 * kibibyte;
    std::vector<uint64_t> facts;
    std::vector<std::byte> bytes;
    const auto add_bytes = [&](const File& part, uint64_t offset, uint64_t count) {
        bytes.resize(count);
        part.read(offset, bytes);
        facts.push_back(checksum_of(bytes));
    };
    for (const File& part : file.parts()) {
        facts.push_back(part.size_bytes());
        facts.push_back(last_write_time(part.descriptor_path()).time_since_epoch().count());
        add_bytes(part, 0, read_gguf_header(part).size_bytes);
    }
    for (const TensorInfo& tensor : file.tensors()) {
        add_bytes(*tensor.file, tensor.offset, std::min(tensor.size_bytes, sample_bytes));
    }
    return checksum_of(std::as_bytes(std::span(facts)));
}

}  // namespace moe
