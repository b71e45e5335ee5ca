#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <queue>
#include <string_view>
#include <vector>

#include "libmoe/text/tokenizer/token_list.h"
#include "libmoe/text/tokenizer/vocabulary.h"

namespace moe::tokenizer {

/// A stretch of the text, and the token that spells it if there is one.
struct Symbol {
    std::string_view text;
    Token token;
};

/// What two neighbouring symbols would become. Lower ranks go first.
struct Merge {
    static constexpr uint32_t never = std::numeric_limits<uint32_t>::max();

    uint32_t rank = never;
    Token token = no_token;
};

/// The loop that BPE and SentencePiece share: join the best pair of neighbours, leftmost first, until none is left.
/// A linked list and a heap make that O(n log n). `Rules` has three functions:
/// - `Symbol first_symbol(text)`, the byte or character with which the text starts;
/// - `Merge merge(left, right)`;
/// - `void append(symbol, tokens)`.
template <class Rules>
class SymbolChain {
public:
    explicit SymbolChain(const Rules& rules) : rules_(rules) {}

    /// Appends the tokens of a word of any length.
    void encode(std::string_view word, TokenList& tokens) {
        const size_t count_before = tokens.size();
        for (size_t window = 4 * max_spelling_bytes; !encode_in_windows(word, window, tokens); window *= 4) {
            tokens.truncate(count_before);
        }
    }

private:
    struct Link {
        Symbol symbol;
        Merge with_next;
        uint32_t previous;
        uint32_t next;
    };

    /// Links are large, so a long word goes through in windows. Each starts at a symbol some way before the end of the
    /// last, and must find that symbol again. Then no merge crosses the seam, and the tokens are those of the whole
    /// word. Otherwise this gives false.
    bool encode_in_windows(std::string_view word, size_t window_bytes, TokenList& tokens) {
        constexpr size_t longest_character = 4;
        const size_t kept_bytes = window_bytes / 4 * 3;
        std::string_view reduced;
        for (size_t seam_bytes = 0; !word.empty();) {
            const bool is_last = word.size() <= window_bytes;
            // In a long run of one character, every window is like the last.
            if (const std::string_view seen = word.substr(0, window_bytes + longest_character); seen != reduced) {
                link(word, window_bytes);
                reduce();
                reduced = seen;
            }
            if (seam_bytes != 0 && links_[0].symbol.text.size() != seam_bytes) {
                return false;
            }
            uint32_t index = 0;
            for (size_t done = 0; exists(index) && (is_last || done < kept_bytes); index = links_[index].next) {
                const Symbol& symbol = links_[index].symbol;
                rules_.append(symbol, tokens);
                done += symbol.text.size();
                word.remove_prefix(symbol.text.size());
            }
            seam_bytes = exists(index) ? links_[index].symbol.text.size() : 0;
        }
        return true;
    }

    /// Starts a chain with the symbols that begin in the first `size_bytes` of the text.
    void link(std::string_view text, size_t size_bytes) {
        links_.clear();
        for (size_t done = 0; done < std::min(size_bytes, text.size()); done += links_.back().symbol.text.size()) {
            const auto index = static_cast<uint32_t>(links_.size());
            links_.push_back({rules_.first_symbol(text.substr(done)), {}, index - 1, index + 1});
        }
    }

    void reduce() {
        for (uint32_t index = 0; exists(index); ++index) {
            propose(index);
        }
        while (!proposals_.empty()) {
            const auto rank = static_cast<uint32_t>(proposals_.top() >> 32);
            const auto index = static_cast<uint32_t>(proposals_.top());
            proposals_.pop();
            if (links_[index].with_next.rank == rank) {  // Otherwise the pair has changed since.
                absorb_next(index);
                propose(links_[index].previous);
                propose(index);
            }
        }
    }

    /// False beyond either end, since the index before 0 wraps around.
    bool exists(uint32_t index) const { return index < links_.size(); }

    void propose(uint32_t index) {
        if (!exists(index)) {
            return;
        }
        Link& link = links_[index];
        link.with_next = exists(link.next) ? rules_.merge(link.symbol, links_[link.next].symbol) : Merge{};
        if (link.with_next.rank != Merge::never) {
            proposals_.push(uint64_t{link.with_next.rank} << 32 | index);
        }
    }

    void absorb_next(uint32_t index) {
        Link& left = links_[index];
        Link& right = links_[left.next];
        left.symbol.text = {left.symbol.text.data(), left.symbol.text.size() + right.symbol.text.size()};
        left.symbol.token = left.with_next.token;
        left.next = right.next;
        right.with_next = {};
        if (exists(left.next)) {
            links_[left.next].previous = index;
        }
    }

    const Rules& rules_;
    std::vector<Link> links_;
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> proposals_;  ///< Rank above, index below.
};

}  // namespace moe::tokenizer
