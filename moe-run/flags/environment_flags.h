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

/// As a rule, LLAMA_ARG_CTX_SIZE stands for --ctx-size. Gives nothing for a variable that stands for no flag.
std::string flag_of_variable(std::string_view variable);

}  // namespace moe::program
