#include "libmoe/text/tokenizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <mutex>

#include "core/error.h"
#include "libmoe/text/constraints/token_trie.h"
#include "libmoe/text/tokenizer/encoding.h"
#include "libmoe/text/tokenizer/nfc.h"
#include "libmoe/text/tokenizer/special_tokens.h"
#include "libmoe/text/tokenizer/vocabulary.h"
#include "libmoe/text/utf8.h"

namespace moe {
namespace {

using namespace tokenizer;

constexpr size_t max_text_bytes = size_t{1} << 30;
constexpr size_t no_limit = std::numeric_limits<size_t>::max();

/// U+FDD0, which Unicode keeps for a program's own use. One breaks up a special token, and two stand for itself.
constexpr std::string_view shield_mark = "\xEF\xB7\x90";

std::string without_marks(std::string_view text) {
    std::string result;
    for (size_t place = 0; (place = text.find(shield_mark)) != std::string_view::npos;) {
        const bool is_doubled = text.substr(place + shield_mark.size()).starts_with(shield_mark);
        result += text.substr(0, place + (is_doubled ? shield_mark.size() : 0));
        text.remove_prefix(place + (is_doubled ? 2 : 1) * shield_mark.size());
    }
    return result.append(text);
}

/// A token of one character has no inside, so its mark follows it. Marks in pairs are text.
bool begins_with_lone_mark(std::string_view text) {
    bool is_odd = false;
    for (; text.starts_with(shield_mark); text.remove_prefix(shield_mark.size())) {
        is_odd = !is_odd;
    }
    return is_odd;
}

SpecialTokens::Match find_unmarked(const SpecialTokens& specials, std::string_view text) {
    for (size_t start = 0;;) {
        SpecialTokens::Match match = specials.find(text.substr(start));
        match.position += start;
        start = match.position + match.length;
        if (!begins_with_lone_mark(text.substr(start))) {
            return match;
        }
    }
}

/// Extends a match over the white space that its token takes in.
SpecialTokens::Match with_stripped_space(SpecialTokens::Match match, std::string_view text,
                                         const Vocabulary& vocabulary) {
    constexpr std::string_view spaces = " \t\n\v\f\r";
    size_t end = match.position + match.length;
    if (vocabulary.strips_left(match.token)) {
        match.position = text.substr(0, match.position).find_last_not_of(spaces) + 1;
    }
    if (vocabulary.strips_right(match.token)) {
        end = std::min(text.find_first_not_of(spaces, end), text.size());
    }
    return {match.position, end - match.position, match.token};
}

/// Calls `encode_plain(text, tokens)` for what lies between the special tokens that `find(text)` gives.
template <class Finder, class Encoder>
std::optional<std::vector<Token>> encode_around(const Vocabulary& vocabulary, std::string_view text, size_t max_tokens,
                                                const Finder& find, const Encoder& encode_plain) try {
    if (text.size() > max_text_bytes) {
        throw bad_input("the text has {} bytes; expected at most {}", text.size(), max_text_bytes);
    }
    TokenList tokens(max_tokens);
    while (!text.empty()) {
        const SpecialTokens::Match special = with_stripped_space(find(text), text, vocabulary);
        encode_plain(text.substr(0, special.position), tokens);
        if (special.token != no_token) {
            tokens.push_back(special.token);
        }
        text.remove_prefix(special.position + special.length);
    }
    return tokens.take();
} catch (const TokenList::Overflow&) {
    return std::nullopt;
}

std::unique_ptr<Encoding> make_encoding(const Metadata& metadata, const Vocabulary& vocabulary) {
    for (const char* key : {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents",
                            "tokenizer.ggml.remove_extra_whitespaces"}) {
        if (metadata.integer(key, 0) != 0) {
            throw bad_input("the model sets {}, which is not supported", key);
        }
    }
    if (constexpr std::string_view key = "tokenizer.ggml.suppress_tokens";
        metadata.contains(key) && !metadata.integers(key).empty()) {
        throw bad_input("the model sets {}, which is not supported", key);
    }
    const std::string_view model = metadata.string("tokenizer.ggml.model");
    if (model == "gpt2") {
        return make_byte_pair(metadata, vocabulary);
    }
    if (model == "llama" || model == "gemma4") {
        return make_sentence_piece(metadata, vocabulary);
    }
    throw bad_input("the model's tokenizer is '{:.64}'; expected gpt2, llama or gemma4", model);
}

char parse_byte_token(std::string_view spelling) {
    uint8_t byte = 0;
    if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>') ||
        std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) {
        throw bad_input("a byte token is spelt '{:.64}'; expected the form <0x0A>", spelling);
    }
    return static_cast<char>(byte);
}

std::string piece_of(Token token, const Vocabulary& vocabulary, const Encoding& encoding) {
    const std::string_view spelling = vocabulary.spelling(token);
    switch (vocabulary.type(token)) {
        case TokenType::normal:
            return encoding.decode(spelling);
        case TokenType::byte:
            return {parse_byte_token(spelling)};
        case TokenType::unused:
            return {};
        default:
            return std::string(spelling);
    }
}

}  // namespace

struct Tokenizer::Parts {
    explicit Parts(const Metadata& metadata)
        : vocabulary(metadata),
          encoding(make_encoding(metadata, vocabulary)),
          bos(token_for(metadata, "bos", "<s>")),
          eos(token_for(metadata, "eos", "</s>")),
          adds_bos(bos && metadata.integer("tokenizer.ggml.add_bos_token", encoding->habits().adds_bos) != 0),
          composes(metadata.integer("tokenizer.ggml.normalizer.nfc", encoding->habits().composes) != 0) {
        for (Token token = 0; token < vocabulary.size(); ++token) {
            pieces.push_back(piece_of(token, vocabulary, *encoding));
            for (const uint8_t byte : pieces[token]) {
                longest_piece_with[byte] = std::max(longest_piece_with[byte], pieces[token].size());
            }
        }
        for (const uint8_t byte : shield_mark) {
            longest_piece_with[byte] = 0;
        }
        if (metadata.contains("moe.lstrip_token_ids") || metadata.contains("moe.rstrip_token_ids")) {
            std::fill_n(longest_piece_with.begin(), ' ' + 1, 0);
        }
    }

    mutable std::once_flag trie_is_built;
    mutable std::optional<constraints::TokenTrie> trie;

    /// A byte is at least 1/n of a token, if the longest piece that holds it has n bytes. Adding that up refuses most
    /// oversized texts after a look at their start.
    bool surely_exceeds(std::string_view text, size_t max_tokens) const {
        if (text.size() <= max_tokens) {
            return false;
        }
        double least = -0.5;  // Allows for rounding.
        while (!text.empty() && least <= static_cast<double>(max_tokens)) {
            for (const uint8_t byte : take_prepared(text)) {
                least += longest_piece_with[byte] > 0 ? 1 / static_cast<double>(longest_piece_with[byte]) : 0;
            }
        }
        return least > static_cast<double>(max_tokens);
    }

    /// A short stretch from the start of the text, as the encoding is to see it.
    std::string take_prepared(std::string_view& text) const {
        if (composes) {
            return take_composed(text);
        }
        std::string stretch(text.substr(0, max_spelling_bytes));
        text.remove_prefix(stretch.size());
        return stretch;
    }

    void encode_plain(std::string_view text, TokenList& tokens) const {
        std::string prepared;
        prepared.reserve(text.size());
        while (!text.empty()) {
            prepared += take_prepared(text);
        }
        if (!prepared.empty()) {
            encoding->encode(prepared, tokens);
        }
    }

    /// Old SentencePiece files name no tokens, and rely on the usual spellings.
    std::optional<Token> token_for(const Metadata& metadata, std::string_view role, std::string_view usual) const {
        const std::optional<Token> named = vocabulary.token_for(metadata, role);
        const Token spelt = vocabulary.find(usual);
        return !named && spelt != no_token && vocabulary.is_control(spelt) ? spelt : named;
    }

    Token checked(Token token) const {
        if (token < 0 || token >= vocabulary.size()) {
            throw bad_input("there is no token {}; expected 0 to {}", token, vocabulary.size() - 1);
        }
        return token;
    }

    Vocabulary vocabulary;
    std::unique_ptr<Encoding> encoding;
    SpecialTokens user_defined_tokens{vocabulary, SpecialTokens::Kinds::user_defined};
    SpecialTokens control_tokens{vocabulary, SpecialTokens::Kinds::control};
    SpecialTokens all_special_tokens{vocabulary, SpecialTokens::Kinds::both};
    SpecialTokens markup_tokens{vocabulary, SpecialTokens::Kinds::markup};
    StringList pieces;
    std::array<size_t, 256> longest_piece_with{};  ///< By byte; 0 for one that may leave no token.
    std::optional<Token> bos;
    std::optional<Token> eos;
    bool adds_bos;
    bool composes;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_shared<Parts>(metadata)) {}

const constraints::TokenTrie& Tokenizer::trie() const {
    std::call_once(parts_->trie_is_built, [&] { parts_->trie.emplace(*this); });
    return *parts_->trie;
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool parse_special) const {
    return *encode_within(text, parse_special, no_limit);
}

std::optional<std::vector<Token>> Tokenizer::encode_within(std::string_view text, bool parse_special,
                                                           size_t max_tokens) const {
    if (parts_->surely_exceeds(text, max_tokens)) {
        return std::nullopt;
    }
    const SpecialTokens& specials = parse_special ? parts_->all_special_tokens : parts_->user_defined_tokens;
    return encode_around(
        parts_->vocabulary, text, max_tokens, [&](std::string_view rest) { return specials.find(rest); },
        [&](std::string_view plain, TokenList& tokens) { parts_->encode_plain(plain, tokens); });
}

std::string Tokenizer::shield(std::string_view text, Shield against) const {
    const SpecialTokens& specials = against == Shield::control_tokens ? parts_->control_tokens : parts_->markup_tokens;
    // A template may trim the text, and its own next words may then complete a token that the text has begun.
    const size_t space_bytes = text.size() - (text.find_last_not_of(" \t\r\n") + 1);
    std::string result;
    while (!text.empty()) {
        const std::string_view trimmed = text.substr(0, text.size() - std::min(space_bytes, text.size()));
        const bool begins_token = specials.may_begin(text) || specials.may_begin(trimmed);
        const std::string_view character = take_character(text).bytes;
        result.append(character).append(begins_token || character == shield_mark ? shield_mark : "");
    }
    return result;
}

std::vector<Token> Tokenizer::encode_shielded(std::string_view text) const {
    return *encode_shielded_within(text, no_limit);
}

std::optional<std::vector<Token>> Tokenizer::encode_shielded_within(std::string_view text, size_t max_tokens) const {
    if (parts_->surely_exceeds(text, max_tokens)) {
        return std::nullopt;
    }
    return encode_around(
        parts_->vocabulary, text, max_tokens,
        [&](std::string_view rest) { return find_unmarked(parts_->all_special_tokens, rest); },
        [&](std::string_view marked, TokenList& tokens) { parts_->encode_plain(without_marks(marked), tokens); });
}

std::string_view Tokenizer::piece(Token token) const {
    return parts_->pieces[parts_->checked(token)];
}

bool Tokenizer::is_control(Token token) const {
    return parts_->vocabulary.is_control(parts_->checked(token));
}

bool Tokenizer::ends_generation(Token token) const {
    return parts_->vocabulary.ends_generation(parts_->checked(token));
}

std::optional<Token> Tokenizer::special(std::string_view spelling) const {
    const Token token = parts_->vocabulary.find(spelling);
    return token != no_token && parts_->vocabulary.is_special(token) ? std::optional(token) : std::nullopt;
}

std::optional<Token> Tokenizer::bos() const {
    return parts_->bos;
}

std::optional<Token> Tokenizer::eos() const {
    return parts_->eos;
}

bool Tokenizer::adds_bos() const {
    return parts_->adds_bos;
}

int Tokenizer::size() const {
    return parts_->vocabulary.size();
}

}  // namespace moe
