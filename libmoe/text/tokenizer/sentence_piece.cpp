// SentencePiece's BPE with byte fallback, which model files call "llama". That of "gemma4" lists its merges.
#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>

#include "core/error.h"
#include "libmoe/text/tokenizer/encoding.h"
#include "libmoe/text/tokenizer/merge_table.h"
#include "libmoe/text/utf8.h"

namespace moe::tokenizer {
namespace {

constexpr std::string_view space_mark = "▁";

/// For each token, how many tokens have a higher score.
std::vector<uint32_t> rank_by_score(const Metadata& metadata, const Vocabulary& vocabulary) {
    constexpr std::string_view key = "tokenizer.ggml.scores";
    std::vector<uint32_t> ranks(vocabulary.size());
    if (!metadata.contains(key)) {
        return ranks;
    }
    const Metadata::Reals& scores = metadata.reals(key);
    vocabulary.check_length(key, scores.size());
    if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
        throw bad_input("the model's {} holds NaN; expected numbers", key);
    }
    Metadata::Reals sorted = scores;
    std::ranges::sort(sorted, std::greater{});
    for (size_t token = 0; token < ranks.size(); ++token) {
        ranks[token] = std::ranges::lower_bound(sorted, scores[token], std::greater{}) - sorted.begin();
    }
    return ranks;
}

/// Which stretches of text between special tokens get a space in front. SentencePiece itself gives one to `each`.
/// The other three are the schemes of Hugging Face's Metaspace, which leaves a stretch alone if it has one already.
enum class Prefix { each, always, first, never };

/// Ollama's files of Gemma 4 may give its tokenizer the other name.
bool lists_merges(const Metadata& metadata) {
    return metadata.string("tokenizer.ggml.model", "") == "gemma4" ||
           (metadata.string("general.architecture", "") == "gemma4" && metadata.contains("tokenizer.ggml.merges"));
}

Prefix prefix_of(const Metadata& metadata) {
    constexpr std::string_view key = "tokenizer.ggml.metaspace.prepend_scheme";
    if (!metadata.contains(key)) {
        return metadata.integer("tokenizer.ggml.add_space_prefix", !lists_merges(metadata)) != 0 ? Prefix::each
                                                                                                 : Prefix::never;
    }
    const std::string_view scheme = metadata.string(key);
    if (scheme != "always" && scheme != "first" && scheme != "never") {
        throw bad_input("the model's {} is '{:.64}'; expected always, first or never", key, scheme);
    }
    return scheme == "always" ? Prefix::always : scheme == "first" ? Prefix::first : Prefix::never;
}

class SentencePiece final : public Encoding {
public:
    SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary)
        : vocabulary_(vocabulary),
          ranks_(rank_by_score(metadata, vocabulary)),
          prefix_(prefix_of(metadata)),
          unknown_(vocabulary.token_for(metadata, "unknown").value_or(vocabulary.find("<unk>"))) {
        if (lists_merges(metadata)) {
            merges_.emplace(metadata.strings("tokenizer.ggml.merges"), vocabulary,
                            [&](Token, const std::string& text) { return find(text) == no_token; });
        }
        for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
            byte_tokens_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
        }
        for (Token token = 0; token < vocabulary.size(); ++token) {
            const std::string_view spelling = vocabulary.spelling(token);
            for (size_t at = 1; at < spelling.size(); ++at) {
                inner_pairs_.set(pair_index(spelling[at - 1], spelling[at]));
            }
        }
    }

    void encode(std::string_view text, TokenList& tokens) const override {
        const std::string marked = mark_spaces(text, /*is_first=*/tokens.size() == 0);
        SymbolChain chain(*this);
        const char* start = marked.data();
        for (std::string_view rest = marked; !rest.empty();) {
            const std::string_view character = take_character(rest).bytes;
            // No merge crosses two bytes that no token contains, so the chain can stay as short as a word.
            if (rest.empty() || !inner_pairs_[pair_index(character.back(), rest.front())]) {
                chain.encode({start, rest.data()}, tokens);
                start = rest.data();
            }
        }
    }

    std::string decode(std::string_view spelling) const override {
        std::string bytes;
        while (!spelling.empty()) {
            const std::string_view character = take_character(spelling).bytes;
            bytes += character == space_mark ? " " : character;
        }
        return bytes;
    }

    Habits habits() const override { return {.adds_bos = true}; }

    Symbol first_symbol(std::string_view text) const {
        const std::string_view character = first_character(text).bytes;
        return {character, find(character)};
    }

    Merge merge(const Symbol& left, const Symbol& right) const {
        if (merges_) {
            return (*merges_)(left, right);
        }
        const Token token = find({left.text.data(), left.text.size() + right.text.size()});
        return token == no_token ? Merge{} : Merge{ranks_[token], token};
    }

    void append(const Symbol& symbol, TokenList& tokens) const {
        const auto token_of = [this](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
        if (symbol.token != no_token) {
            tokens.push_back(symbol.token);
        } else if (std::ranges::count(symbol.text, no_token, token_of) == 0) {
            for (const char byte : symbol.text) {
                tokens.push_back(token_of(byte));
            }
        } else if (unknown_ != no_token) {
            tokens.push_back(unknown_);
        }
    }

private:
    static size_t pair_index(char first, char second) {
        return static_cast<uint8_t>(first) * 256 + static_cast<uint8_t>(second);
    }

    std::string mark_spaces(std::string_view text, bool is_first) const {
        const bool needs_space = prefix_ == Prefix::always || (prefix_ == Prefix::first && is_first);
        const bool has_space = text.starts_with(' ') || text.starts_with(space_mark);
        std::string marked(prefix_ == Prefix::each || (needs_space && !has_space) ? space_mark : "");
        for (const char& byte : text) {
            marked += byte == ' ' ? space_mark : std::string_view(&byte, 1);
        }
        return marked;
    }

    /// Ordinary text never spells a byte token or a special one. The exception is a user-defined token with a space
    /// mark, which cannot be cut out of the text beforehand.
    Token find(std::string_view text) const {
        const Token token = vocabulary_.find(text);
        if (token == no_token || vocabulary_.is_control(token) || vocabulary_.type(token) == TokenType::byte) {
            return no_token;
        }
        return vocabulary_.is_special(token) && text.find(space_mark) == std::string_view::npos ? no_token : token;
    }

    const Vocabulary& vocabulary_;
    std::vector<uint32_t> ranks_;
    std::optional<MergeTable> merges_;  ///< in place of the ranks
    Prefix prefix_;
    Token unknown_;
    std::array<Token, 256> byte_tokens_{};
    std::bitset<size_t{256} * 256> inner_pairs_;  ///< The pairs of bytes that stand side by side in some token.
};

}  // namespace

std::unique_ptr<Encoding> make_sentence_piece(const Metadata& metadata, const Vocabulary& vocabulary) {
    return std::make_unique<SentencePiece>(metadata, vocabulary);
}

}  // namespace moe::tokenizer
