#pragma once

#include "libmoe/gguf/gguf.h"

namespace moe {

/// It finds accidents, and is no defence against anyone.
uint64_t checksum_of(std::span<const std::byte> bytes);

/// Of a model's name and its tensors' names, shapes and types. Copies of a model share it, and so may its fine-tunes.
uint64_t fingerprint_of(const GgufFile& file);

/// Of these very files: their whole headers, their sizes and times, and a sample of each tensor.
uint64_t identity_of(const GgufFile& file);

}  // namespace moe
