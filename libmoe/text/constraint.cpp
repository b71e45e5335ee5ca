#include "libmoe/text/constraint.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "libmoe/json/json.h"

namespace moe {
namespace {

using constraints::nothing;
using constraints::TokenMask;
using constraints::TokenTrie;

// A mask is made on the model's thread, so its limit is the longest that one client's schema can delay the others.
constexpr int64_t compiling_steps = 4'000'000;
constexpr int64_t masking_steps = 1'000'000;

constexpr size_t max_masks = 256;
constexpr size_t row_length = 256;
constexpr size_t max_rows = 8192;
constexpr uint32_t not_yet = UINT32_MAX;

}  // namespace

Constraint::Constraint(Tokenizer tokenizer, const constraints::AnswerShape& shape, std::string_view begun)
    : tokenizer_(std::move(tokenizer)),
      vocabulary_(tokenizer_.trie()),
      has_free_content_(!shape.content),
      is_strict_(shape.content || std::any_of(shape.tools.begin(), shape.tools.end(), [](const Json& tool) {
                     return member_of(tool["function"], "strict") == true;
                 })) {
    within(compiling_steps + 16 * std::ssize(begun), [&] {
        start_ = answers_of(grammar_, shape);
        state_ = grammar_.after(start_, with_marks(begun, shape));
    });
    if (state_ == nothing && !has_free_content_) {
        throw bad_input("the last message cannot be continued, since it does not begin a value of the schema");
    }
    state_ = state_ == nothing ? start_ : state_;
}

void Constraint::within(int64_t steps, const std::function<void()>& work) {
    grammar_.allow_steps(steps);
    try {
        work();
    } catch (const Error&) {
        if (is_strict_) {
            throw;
        }
        start_ = state_ = constraints::released;
    }
}

uint32_t Constraint::row_of(Expression state) {
    if (state >= rows_.size()) {
        rows_.resize(grammar_.size(), not_yet);
    }
    if (rows_[state] == not_yet) {
        grammar_.spend(row_length / 8);
        rows_[state] = next_states_.size();
        next_states_.resize(next_states_.size() + row_length, not_yet);
    }
    return rows_[state];
}

TokenMask Constraint::walk_vocabulary() {
    const auto& lengths = TokenTrie::plain_lengths;
    const auto* const known_length = std::prev(std::ranges::upper_bound(lengths, grammar_.plain_run(state_)));
    TokenMask mask = vocabulary_.plain_mask(known_length - lengths.begin());

    struct Step {
        Expression state;
        uint32_t row;
    };
    std::vector<Step> path(vocabulary_.max_depth() + 1);
    path[0] = {state_, row_of(state_)};
    const std::span<const TokenTrie::Node> nodes = vocabulary_.nodes();
    for (size_t index = 0; index < nodes.size();) {
        const TokenTrie::Node& node = nodes[index];
        const Step from = path[node.depth];
        Expression next = node.longest_plain <= *known_length ? nothing : next_states_[from.row + node.byte];
        if (next == not_yet) {
            next = next_states_[from.row + node.byte] = grammar_.after(from.state, node.byte);
        }
        if (next == nothing) {
            index = node.branch_end;
            continue;
        }
        for (const Token token : vocabulary_.tokens_at(index)) {
            constraints::allow(mask, token);
        }
        if (++index < node.branch_end) {
            path[node.depth + 1] = {next, row_of(next)};
        }
    }
    return mask;
}

const TokenMask& Constraint::allowed_tokens() {
    if (const auto found = masks_.find(state_); found != masks_.end()) {
        return found->second;
    }
    if (masks_.size() == max_masks) {
        masks_.clear();
    }
    if (next_states_.size() > max_rows * row_length) {
        next_states_.clear();
        rows_.clear();
    }
    TokenMask mask(vocabulary_.plain_mask(0).size(), ~uint64_t{0});
    if (state_ != constraints::released) {
        within(masking_steps, [&] { mask = walk_vocabulary(); });
    }
    return masks_[state_] = std::move(mask);
}

void Constraint::mask(std::span<float> logits) {
    constexpr float never = -std::numeric_limits<float>::infinity();
    const TokenMask& allowed = allowed_tokens();
    for (size_t first = 0; first < logits.size(); first += 64) {
        const std::span<float> own = logits.subspan(first, std::min<size_t>(64, logits.size() - first));
        const uint64_t word = allowed[first / 64];
        if (word == 0) {
            std::ranges::fill(own, never);
        }
        for (uint64_t left = word == 0 ? 0 : ~word; left != 0; left &= left - 1) {
            if (const size_t place = std::countr_zero(left); place < own.size()) {
                own[place] = never;
            }
        }
    }
}

void Constraint::accept(Token token) {
    if (state_ != constraints::released) {
        within(masking_steps, [&] { state_ = grammar_.after(state_, constraints::bytes_of(token, tokenizer_)); });
    }
}

void Constraint::pass_over_calls() {
    state_ = has_free_content_ ? start_ : state_;
}

}  // namespace moe
