// The bytes of a saved sequence: a header of little-endian numbers, and then the state, layer by layer.
#pragma once

#include "libmoe/model/decoder.h"
#include "libmoe/model/fingerprint.h"

namespace moe::api {

size_t encoded_bytes(size_t state_bytes);
void encode(const SavedSequence& saved, uint64_t fingerprint, std::span<std::byte> target);
/// Throws bad input for bytes that are damaged, of another model, or of a later version.
SavedSequence decode_sequence(std::span<const std::byte> bytes, uint64_t fingerprint);

}  // namespace moe::api
