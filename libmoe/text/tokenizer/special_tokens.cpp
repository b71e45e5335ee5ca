#include "libmoe/text/tokenizer/special_tokens.h"

#include <algorithm>

namespace moe::tokenizer {
namespace {

bool is_among(SpecialTokens::Kinds kinds, Token token, const Vocabulary& vocabulary) {
    using Kinds = SpecialTokens::Kinds;
    if (vocabulary.is_control(token)) {
        return kinds != Kinds::user_defined;
    }
    const bool is_blank = vocabulary.spelling(token).find_first_not_of(" \t\n\v\f\r") == std::string_view::npos;
    return vocabulary.is_special(token) && kinds != Kinds::control && (kinds != Kinds::markup || !is_blank);
}

}  // namespace

SpecialTokens::SpecialTokens(const Vocabulary& vocabulary, Kinds kinds) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
        const std::string_view spelling = vocabulary.spelling(token);
        if (is_among(kinds, token, vocabulary) && !spelling.empty()) {
            entries_.push_back({spelling, token});
            first_bytes_.set(static_cast<uint8_t>(spelling.front()));
        }
    }
    std::stable_sort(entries_.begin(), entries_.end(),
                     [](const Entry& left, const Entry& right) { return left.spelling < right.spelling; });
}

SpecialTokens::Match SpecialTokens::find(std::string_view text) const {
    for (size_t position = 0; position < text.size(); ++position) {
        if (!first_bytes_[static_cast<uint8_t>(text[position])]) {
            continue;
        }
        if (const Entry* entry = longest_prefix_of(text.substr(position))) {
            return {position, entry->spelling.size(), entry->token};
        }
    }
    return {text.size(), 0, no_token};
}

bool SpecialTokens::may_begin(std::string_view text) const {
    if (text.empty() || !first_bytes_[static_cast<uint8_t>(text.front())]) {
        return false;
    }
    const auto next = std::ranges::lower_bound(entries_, text, {}, &Entry::spelling);
    return (next != entries_.end() && next->spelling.starts_with(text)) || longest_prefix_of(text) != nullptr;
}

const SpecialTokens::Entry* SpecialTokens::longest_prefix_of(std::string_view text) const {
    // A prefix of the text sorts no later than the text. If the last such entry is not a prefix itself,
    // any that is must lie within the part that the two have in common.
    while (true) {
        const auto after = std::ranges::upper_bound(entries_, text, {}, &Entry::spelling);
        if (after == entries_.begin()) {
            return nullptr;
        }
        const Entry& entry = *std::prev(after);
        if (text.starts_with(entry.spelling)) {
            return &entry;
        }
        text = {text.begin(), std::ranges::mismatch(text, entry.spelling).in1};
    }
}

}  // namespace moe::tokenizer
