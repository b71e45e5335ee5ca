#pragma once

#include <vector>

#include "libmoe/text/token.h"

namespace moe::tokenizer {

/// The tokens of one text, up to a limit. Passing the limit throws `Overflow`, which ends the work at any depth.
class TokenList {
public:
    struct Overflow {};

    explicit TokenList(size_t max_tokens) : max_tokens_(max_tokens) {}

    void push_back(Token token) {
        if (tokens_.size() == max_tokens_) {
            throw Overflow{};
        }
        tokens_.push_back(token);
    }

    size_t size() const { return tokens_.size(); }
    void truncate(size_t size) { tokens_.resize(size); }
    std::vector<Token> take() { return std::move(tokens_); }

private:
    size_t max_tokens_;
    std::vector<Token> tokens_;
};

}  // namespace moe::tokenizer
