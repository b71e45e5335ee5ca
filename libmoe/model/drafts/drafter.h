#pragma once

#include "libmoe/model/decoder.h"

namespace moe {

/// A source of guesses for speculative decoding. They may be as bad as they like: only the speed depends on them.
class Drafter {
public:
    virtual ~Drafter() = default;

    /// Adds a token and its confidence to each draft for which it has a guess.
    virtual void extend(std::span<Draft* const> drafts) = 0;
};

/// Finds the longest earlier stretch of the text that the text now ends with, and guesses what followed it.
std::unique_ptr<Drafter> make_lookup_drafter();
/// The decoder's MTP head or draft model.
std::unique_ptr<Drafter> make_network_drafter(Decoder& decoder);

}  // namespace moe
