#include "libmoe/text/constraints/token_trie.h"

#include <algorithm>

#include "libmoe/text/dialect.h"
#include "libmoe/text/utf8.h"

namespace moe::constraints {
namespace {

constexpr size_t longest_token = 4096;

int plain_length(std::string_view bytes) {
    int length = 0;
    for (; !bytes.empty() && length < TokenTrie::not_plain; ++length) {
        const Character character = take_character(bytes);
        if (!character.is_valid() || character.code < ' ' || character.code == '"' || character.code == '\\') {
            return TokenTrie::not_plain;
        }
    }
    return length;
}

}  // namespace

std::string bytes_of(Token token, const Tokenizer& tokenizer) {
    const std::string_view piece = tokenizer.piece(token);
    if (tokenizer.ends_generation(token) || piece.find(control_mark) != std::string_view::npos ||
        piece.size() > longest_token) {
        return {};
    }
    const bool is_marker = piece == "<|constrain|>" || std::ranges::count(channel_markers, piece) > 0;
    return std::string(tokenizer.is_control(token) || is_marker ? 1 : 0, control_mark).append(piece);
}

TokenTrie::TokenTrie(const Tokenizer& tokenizer) {
    plain_masks_.fill(TokenMask((tokenizer.size() + 63) / 64));
    std::vector<std::pair<std::string, Token>> sorted;
    for (Token token = 0; token < tokenizer.size(); ++token) {
        if (std::string bytes = bytes_of(token, tokenizer); !bytes.empty()) {
            sorted.emplace_back(std::move(bytes), token);
        }
    }
    std::ranges::sort(sorted);

    std::vector<uint32_t> path;
    const auto close_below = [&](size_t depth) {
        for (; path.size() > depth; path.pop_back()) {
            nodes_[path.back()].branch_end = nodes_.size();
        }
    };
    std::string_view previous;
    for (const auto& [bytes, token] : sorted) {
        close_below(std::ranges::mismatch(bytes, previous).in1 - bytes.begin());
        while (path.size() < bytes.size()) {
            nodes_.push_back({static_cast<uint8_t>(bytes[path.size()]), 0, static_cast<uint16_t>(path.size()), 0,
                              static_cast<uint32_t>(tokens_.size())});
            path.push_back(nodes_.size() - 1);
        }
        tokens_.push_back(token);
        const int length = plain_length(bytes);
        for (const uint32_t node : path) {
            nodes_[node].longest_plain = std::max<int>(nodes_[node].longest_plain, length);
        }
        for (size_t index = 0; index < plain_lengths.size(); ++index) {
            if (length <= plain_lengths[index]) {
                allow(plain_masks_[index], token);
            }
        }
        max_depth_ = std::max(max_depth_, bytes.size());
        previous = bytes;
    }
    close_below(0);
    nodes_.push_back({0, 0, 0, 0, static_cast<uint32_t>(tokens_.size())});
}

}  // namespace moe::constraints
