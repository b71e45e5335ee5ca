#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "libmoe/text/tokenizer.h"

namespace moe::constraints {

/// A grammar reads this before the text of a control token. It is no byte of UTF-8, so no string can hold one.
inline constexpr char control_mark = '\xFF';

/// What a grammar reads for the token. Empty for one that no grammar allows, or that ends the answer.
std::string bytes_of(Token token, const Tokenizer& tokenizer);

/// A bit for each token.
using TokenMask = std::vector<uint64_t>;

inline void allow(TokenMask& mask, Token token) {
    mask[token / 64] |= uint64_t{1} << (token % 64);
}

inline bool allows(const TokenMask& mask, Token token) {
    return (mask[token / 64] >> (token % 64) & 1) != 0;
}

/// A vocabulary as a tree of bytes, so that a grammar reads each prefix once. It is immutable.
///
/// Most tokens are plain: whole characters that need no escape in a JSON string. Inside a string they are all allowed,
/// so they have masks that are made beforehand, and a walk passes over the branches that hold no others.
class TokenTrie {
public:
    static constexpr int not_plain = UINT8_MAX;
    /// Each has a mask of the plain tokens with up to so many characters.
    static constexpr std::array<int, 8> plain_lengths = {0, 2, 4, 8, 12, 16, 32, not_plain - 1};

    /// They lie in the order of a walk, depth first.
    struct Node {
        uint8_t byte;
        uint8_t longest_plain;  ///< the most characters of a token here or below, or `not_plain` if any is not
        uint16_t depth;         ///< from 0
        uint32_t branch_end;    ///< the next node that is not below this one
        uint32_t first_token;
    };

    explicit TokenTrie(const Tokenizer& tokenizer);

    std::span<const Node> nodes() const { return std::span(nodes_).first(nodes_.size() - 1); }
    /// Those that end at the node.
    std::span<const Token> tokens_at(size_t node) const {
        return {tokens_.data() + nodes_[node].first_token, tokens_.data() + nodes_[node + 1].first_token};
    }
    size_t max_depth() const { return max_depth_; }
    const TokenMask& plain_mask(size_t index) const { return plain_masks_[index]; }

private:
    std::vector<Node> nodes_;  ///< and one more, for the end of the tokens
    std::vector<Token> tokens_;
    size_t max_depth_ = 0;
    std::array<TokenMask, plain_lengths.size()> plain_masks_;
};

}  // namespace moe::constraints
