// What generation_config.json says: where a reply ends, and how to sample it.
#pragma once

#include <cstdint>
#include <filesystem>

#include "libmoe/gguf/gguf_writer.h"

namespace moe::hub {

constexpr const char* generation_config_file = "generation_config.json";

/// Adds the end tokens and the `general.sampling.*` keys for the checkpoint in `folder`, which may lack that file.
void add_generation_settings(const std::filesystem::path& folder, int64_t vocabulary, GgufHeaderBuilder& outline);

}  // namespace moe::hub
