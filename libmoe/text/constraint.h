#pragma once

#include "libmoe/text/constraints/answers.h"
#include "libmoe/text/constraints/token_trie.h"

namespace moe {

/// Holds one answer to a schema, and its calls to their tools' schemas, by ruling tokens out. One thread uses it at a
/// time. If the schemas take more work than the limits allow, its members throw bad input, unless they are only those
/// of tools that are not strict. It then allows anything.
class Constraint {
public:
    /// Compiles the schemas, which may take a moment. `begun` is what the prompt has of the answer.
    Constraint(Tokenizer tokenizer, const constraints::AnswerShape& shape, std::string_view begun);

    /// Whether a token may end the answer is for `may_end` to say. The mask is valid until the next call.
    const constraints::TokenMask& allowed_tokens();
    /// Sets the logits of all other tokens to minus infinity.
    void mask(std::span<float> logits);
    bool may_end() const { return grammar_.may_end(state_); }
    bool must_end() const { return state_ == constraints::empty_text; }

    void accept(Token token);
    /// Tells that the answer is in its reasoning or in a quotation, where the start of a call is only an example.
    void pass_over_calls();

private:
    using Expression = constraints::Expression;

    void within(int64_t steps, const std::function<void()>& work);
    uint32_t row_of(Expression state);
    constraints::TokenMask walk_vocabulary();

    Tokenizer tokenizer_;
    const constraints::TokenTrie& vocabulary_;
    constraints::Grammar grammar_;
    bool has_free_content_;
    bool is_strict_;
    Expression start_ = constraints::released, state_ = start_;

    // Both caches are emptied when they have grown large.
    std::unordered_map<Expression, constraints::TokenMask> masks_;
    std::vector<Expression> next_states_;  ///< a row of 256 for each state that a walk has met
    std::vector<uint32_t> rows_;           ///< by state
};

}  // namespace moe
