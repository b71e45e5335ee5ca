#pragma once

#include <bitset>
#include <string_view>
#include <vector>

#include "libmoe/text/tokenizer/vocabulary.h"

namespace moe::tokenizer {

/// Finds the spellings of special tokens in a text.
class SpecialTokens {
public:
    struct Match {
        size_t position;
        size_t length;
        Token token;
    };

    /// `markup` is both kinds, without the user-defined tokens that are only white space.
    enum class Kinds { user_defined, control, both, markup };

    /// `vocabulary` must outlive this object.
    SpecialTokens(const Vocabulary& vocabulary, Kinds kinds);

    /// The leftmost match, and of those the longest. With none, it is `no_token` at the end of the text.
    Match find(std::string_view text) const;

    /// Whether a token stands at the start of the text, or would if the text went on in the right way.
    bool may_begin(std::string_view text) const;

private:
    struct Entry {
        std::string_view spelling;
        Token token;
    };

    const Entry* longest_prefix_of(std::string_view text) const;

    std::vector<Entry> entries_;  ///< Sorted by spelling.
    std::bitset<256> first_bytes_;
};

}  // namespace moe::tokenizer
