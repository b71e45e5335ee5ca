#pragma once

#include <bit>

#include "core/error.h"
#include "libmoe/text/tokenizer/symbol_chain.h"
#include "libmoe/text/tokenizer/vocabulary.h"

namespace moe::tokenizer {

/// The merges by their pair of tokens: a hash table, probed linearly.
class MergeTable {
public:
    /// Merges are left out where ordinary text could spell a special token by them.
    template <class IsHidden>
    MergeTable(const Metadata::Strings& merges, const Vocabulary& vocabulary, const IsHidden& is_hidden)
        : slots_(std::bit_ceil(2 * merges.size() + 1)) {
        std::string joined;
        for (uint32_t rank = 0; rank < merges.size(); ++rank) {
            const std::string_view text = merges[rank];
            const size_t space = text.find(' ', 1);
            if (space == std::string_view::npos) {
                throw bad_input("merge {} is '{:.64}'; expected two tokens with a space between", rank, text);
            }
            const Token left = vocabulary.find(text.substr(0, space));
            const Token right = vocabulary.find(text.substr(space + 1));
            const Token result = vocabulary.find(joined.assign(text).erase(space, 1));
            if (left == no_token || right == no_token || result == no_token) {
                throw bad_input("merge {} is '{:.64}'; expected two tokens that join into a third", rank, text);
            }
            Slot& slot = slots_[slot_of(left, right)];
            if (slot.is_free() && !is_hidden(result, joined)) {
                slot = {left, right, {rank, result}};
            }
        }
    }

    Merge operator()(const Symbol& left, const Symbol& right) const {
        return slots_[slot_of(left.token, right.token)].merge;
    }

private:
    struct Slot {
        Token left = no_token;
        Token right = no_token;
        Merge merge;

        bool is_free() const { return left == no_token; }
    };

    size_t slot_of(Token left, Token right) const {
        constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
        const size_t mask = slots_.size() - 1;
        size_t slot = ((left * golden_ratio + right) * golden_ratio >> 32) & mask;
        while (!slots_[slot].is_free() && (slots_[slot].left != left || slots_[slot].right != right)) {
            slot = (slot + 1) & mask;
        }
        return slot;
    }

    std::vector<Slot> slots_;
};

}  // namespace moe::tokenizer
