// What the user sets in the environment, since llama.cpp passes a backend no options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace moe::llama {

struct Settings {
    std::optional<uint64_t> vram_bytes;  ///< GGML_MOE_VRAM_MIB
    std::string placement_file;          ///< GGML_MOE_PLACEMENT
    int device = 0;                      ///< GGML_MOE_DEVICE
};

/// Throws for a variable that cannot be read.
const Settings& settings();

}  // namespace moe::llama
