#include "libmoe/text/tokenizer.h"

#include <charconv>

#include "libmoe/core/error.h"
#include "libmoe/text/tokenizer/encoding.h"
#include "libmoe/text/tokenizer/special_tokens.h"
#include "libmoe/text/tokenizer/vocabulary.h"

namespace moe {
namespace {

using namespace tokenizer;

constexpr size_t max_text_bytes = size_t{1} << 30;

std::unique_ptr<Encoding> make_encoding(const Metadata& metadata, const Vocabulary& vocabulary) {
    const std::string_view model = metadata.string("tokenizer.ggml.model");
    if (model == "gpt2") {
        return make_byte_pair(metadata, vocabulary);
    }
    if (model == "llama") {
        return make_sentence_piece(metadata, vocabulary);
    }
    throw bad_input("the model's tokenizer is '{:.64}'; expected gpt2 or llama", model);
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
          adds_bos(bos && metadata.integer("tokenizer.ggml.add_bos_token", encoding->adds_bos_by_default()) != 0) {
        for (Token token = 0; token < vocabulary.size(); ++token) {
            pieces.push_back(piece_of(token, vocabulary, *encoding));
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
    SpecialTokens user_defined_tokens{vocabulary, /*with_control=*/false};
    SpecialTokens all_special_tokens{vocabulary, /*with_control=*/true};
    StringList pieces;
    std::optional<Token> bos;
    std::optional<Token> eos;
    bool adds_bos;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_shared<Parts>(metadata)) {}

std::vector<Token> Tokenizer::encode(std::string_view text, bool parse_special) const {
    if (text.size() > max_text_bytes) {
        throw bad_input("the text has {} bytes; expected at most {}", text.size(), max_text_bytes);
    }
    const SpecialTokens& special_tokens = parse_special ? parts_->all_special_tokens : parts_->user_defined_tokens;
    std::vector<Token> tokens;
    while (!text.empty()) {
        const SpecialTokens::Match special = special_tokens.find(text);
        if (special.position > 0) {
            parts_->encoding->encode(text.substr(0, special.position), tokens);
        }
        if (special.token != no_token) {
            tokens.push_back(special.token);
        }
        text.remove_prefix(special.position + special.length);
    }
    return tokens;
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
