// The environment variables that stand for flags, as llama.cpp names them.
#pragma once

#include <string>
#include <vector>

namespace moe::program {

/// A flag as it was given.
struct Setting {
    std::string flag;
    std::string value;          ///< "on" for a switch that had none
    std::string variable = {};  ///< that gave it; empty for the command line
};

/// From the variables that are not empty, in the order of their names. The flags need not exist.
std::vector<Setting> settings_of_environment();

}  // namespace moe::program
