// Byte-level BPE, which model files call "gpt2".
#include <array>

#include "core/error.h"
#include "libmoe/text/tokenizer/encoding.h"
#include "libmoe/text/tokenizer/merge_table.h"
#include "libmoe/text/tokenizer/pre_tokenizer.h"
#include "libmoe/text/utf8.h"

namespace moe::tokenizer {
namespace {

/// Vocabularies spell each byte as a visible character: its own in Latin-1, or else the next from U+0100 up.
struct Alphabet {
    static constexpr int invisible_bytes = 68;
    static constexpr int no_byte = -1;

    std::array<char32_t, 256> letter_of_byte{};
    std::array<int, 256 + invisible_bytes> byte_of_letter{};

    constexpr Alphabet() {
        byte_of_letter.fill(no_byte);
        char32_t spare = 0x100;
        for (int byte = 0; byte < 256; ++byte) {
            const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
            letter_of_byte[byte] = visible ? byte : spare++;
            byte_of_letter[letter_of_byte[byte]] = byte;
        }
    }
};

constexpr Alphabet alphabet;

std::string spell(std::string_view bytes) {
    std::string spelling;
    for (const char byte : bytes) {
        append_utf8(spelling, alphabet.letter_of_byte[static_cast<uint8_t>(byte)]);
    }
    return spelling;
}

/// Ollama's files may name no pre-tokenizer, or "default", and leave the choice to its code for each architecture.
/// Early files of llama.cpp's name none either. A token that only one family has tells best.
std::string_view pre_tokenizer_of(const Metadata& metadata, const Vocabulary& vocabulary) {
    const std::string_view named = metadata.string("tokenizer.ggml.pre", "");
    const std::string_view architecture = metadata.string("general.architecture", "");
    if (architecture == "gptoss") {
        return "gpt-4o";
    }
    if (!named.empty() && named != "default") {
        return named;
    }
    constexpr std::pair<std::string_view, std::string_view> by_token[] = {
        {"<|start_header_id|>", "llama-bpe"}, {"<|channel|>", "gpt-4o"}, {"[gMASK]", "glm4"}, {"]~!b[", "minimax-m2"},
        {"<gh_stars>", "starcoder"},
    };
    for (const auto& [spelling, name] : by_token) {
        if (vocabulary.find(spelling) != no_token) {
            return name;
        }
    }
    if (architecture.starts_with("qwen")) {
        return architecture.starts_with("qwen35") ? "qwen35" : "qwen2";
    }
    return named.empty() && architecture == "llama" ? "llama-bpe" : "default";
}

class BytePair final : public Encoding {
public:
    BytePair(const Metadata& metadata, const Vocabulary& vocabulary)
        : vocabulary_(vocabulary),
          words_(pre_tokenizer_of(metadata, vocabulary)),
          ignores_merges_(metadata.integer("moe.ignore_merges", words_.habits().ignores_merges) != 0),
          merges_(metadata.strings("tokenizer.ggml.merges"), vocabulary, [&](Token token, const std::string& text) {
              return vocabulary.is_special(token) && spell(text) == text;
          }) {
        for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
            byte_tokens_[byte] = vocabulary.find(spell(std::string(1, static_cast<char>(byte))));
        }
    }

    void encode(std::string_view text, TokenList& tokens) const override {
        SymbolChain chain(*this);
        words_.split(text, [&](std::string_view word) {
            if (const Token whole = whole_word(word); whole != no_token) {
                tokens.push_back(whole);
            } else {
                chain.encode(word, tokens);
            }
        });
    }

    std::string decode(std::string_view spelling) const override {
        std::string bytes;
        while (!spelling.empty()) {
            const Character letter = take_character(spelling);
            if (letter.code < alphabet.byte_of_letter.size() &&
                alphabet.byte_of_letter[letter.code] != Alphabet::no_byte) {
                bytes += static_cast<char>(alphabet.byte_of_letter[letter.code]);
            } else {
                bytes += letter.bytes;
            }
        }
        return bytes;
    }

    Habits habits() const override { return words_.habits(); }

    Symbol first_symbol(std::string_view text) const {
        return {text.substr(0, 1), byte_tokens_[static_cast<uint8_t>(text.front())]};
    }

    Merge merge(const Symbol& left, const Symbol& right) const { return merges_(left, right); }

    static void append(const Symbol& symbol, TokenList& tokens) {
        if (symbol.token != no_token) {  // Some vocabularies lack a few rare bytes.
            tokens.push_back(symbol.token);
        }
    }

private:
    Token whole_word(std::string_view word) const {
        const bool may_be_token = ignores_merges_ && word.size() <= max_spelling_bytes;
        const Token token = may_be_token ? vocabulary_.find(spell(word)) : no_token;
        return token != no_token && vocabulary_.type(token) == TokenType::normal ? token : no_token;
    }

    const Vocabulary& vocabulary_;
    PreTokenizer words_;
    bool ignores_merges_;
    MergeTable merges_;
    std::array<Token, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Encoding> make_byte_pair(const Metadata& metadata, const Vocabulary& vocabulary) {
    if (metadata.string("tokenizer.ggml.metaspace.prepend_scheme", "never") != "never") {
        throw bad_input(
            "the model sets tokenizer.ggml.metaspace.prepend_scheme, which byte-level BPE does not support");
    }
    return std::make_unique<BytePair>(metadata, vocabulary);
}

}  // namespace moe::tokenizer
