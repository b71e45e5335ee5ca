// A model that chooses at random among the tokens that a constraint allows.
#pragma once

#include <random>

#include "core/error.h"
#include "libmoe/text/constraint.h"

namespace moe::test {

inline std::string text_of_tokens(const std::vector<Token>& tokens, const Tokenizer& tokenizer) {
    std::string text;
    for (const Token token : tokens) {
        text += tokenizer.piece(token);
    }
    return text;
}

/// Where it may end, it does so once in `patience` times. Nothing if it has not ended after many tokens.
/// Throws a failure at a dead end.
inline std::optional<std::vector<Token>> random_answer(Constraint& constraint, const Tokenizer& tokenizer,
                                                       std::mt19937& random, unsigned patience = 2) {
    constexpr size_t max_tokens = 3000;
    std::vector<Token> tokens;
    while (tokens.size() < max_tokens) {
        if (constraint.must_end() || (constraint.may_end() && random() % patience == 0)) {
            return tokens;
        }
        std::vector<Token> allowed;
        std::vector<Token> closing;
        const constraints::TokenMask& mask = constraint.allowed_tokens();
        for (Token token = 0; token < tokenizer.size(); ++token) {
            if (constraints::allows(mask, token)) {
                allowed.push_back(token);
                if (tokenizer.piece(token).find_first_of("\"]},@") == 0) {
                    closing.push_back(token);
                }
            }
        }
        if (allowed.empty()) {
            return constraint.may_end() ? tokens
                                        : throw failure("nothing may follow {}", text_of_tokens(tokens, tokenizer));
        }
        const std::vector<Token>& choices =
            !closing.empty() && random() % 200 < 30 + tokens.size() / 2 ? closing : allowed;
        tokens.push_back(choices[random() % choices.size()]);
        constraint.accept(tokens.back());
    }
    return std::nullopt;
}

}  // namespace moe::test
