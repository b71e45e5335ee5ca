#pragma once

#include <cstdint>
#include <filesystem>

#include "libmoe/gguf/gguf_writer.h"

namespace moe::hub {

/// Adds the `tokenizer.*` keys for the checkpoint in `folder`, padding the tokens to the model's `size`.
/// Throws for a tokenizer that GGUF has no name for: a guess would split text wrongly and never say so.
void add_vocabulary(const std::filesystem::path& folder, int64_t size, GgufHeaderBuilder& outline);

}  // namespace moe::hub
