#pragma once

#include <memory>

#include "libmoe/model/decoder.h"
#include "libmoe/text/token.h"

namespace moe {

/// The tokens that a sequence has read, and the points along them to which it can return.
struct History {
    std::vector<Token> tokens = {};
    /// By ascending length. Histories with the same start share them.
    std::vector<std::shared_ptr<const Checkpoint>> checkpoints = {};
    /// A prompt that shares this many tokens is this conversation's next turn, and may take its place.
    int kept_length = 0;
    int64_t last_use = 0;
    std::string owner = {};

    int length() const { return static_cast<int>(tokens.size()); }
    int shared_with(std::span<const Token> prompt) const;

    /// The last that is no longer than `length`, or null.
    const Checkpoint* checkpoint_within(int length) const;
    History first(int length) const;

    /// Drops the checkpoint that leaves the shortest gap. The last two, which the next turn or an edit of the last
    /// will need, go only when there is no other.
    void thin();
};

}  // namespace moe
