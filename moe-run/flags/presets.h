// The file of --models-preset, in llama.cpp's format: a section for each model, whose keys are flags without their
// dashes.
#pragma once

#include <map>

#include "moe-run/options.h"

namespace moe::program {

inline constexpr std::string_view preset_of_all = "*";

struct Preset {
    ServeCommand command;
    bool loads_at_start = false;
};

/// By name. There is always one for `preset_of_all`, which the others include. As in llama.cpp, the command line
/// overrides the file.
std::map<std::string, Preset> read_presets(const ServeCommand& command);

}  // namespace moe::program
