// The flags of llama.cpp and ik_llama.cpp that we do not have, and what becomes of each (docs/flags.md).
#pragma once

#include <string>
#include <vector>

namespace moe::program {

/// How many words after a flag belong to it. A switch has none, but may be followed by a word such as on or 0.
struct Arity {
    size_t least = 0;
    size_t most = 0;
};

/// A flag that a command does not act on. It is ignored with a note, or refused.
struct ForeignFlag {
    std::vector<std::string> names;
    Arity arity;
    std::string way_out;                    ///< for the refusal; empty if the flag is never needed
    std::vector<std::string> neutral = {};  ///< values with which it changes nothing, and is ignored after all
    bool is_of_other_command = false;       ///< then its environment variable is meant for that command alone

    bool is_harmless_with(const std::string& value) const;
};

const std::vector<ForeignFlag>& foreign_flags();

}  // namespace moe::program
