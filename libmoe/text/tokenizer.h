#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/metadata.h"
#include "libmoe/text/token.h"

namespace moe {
namespace constraints {
class TokenTrie;
}

/// Which tokens a shielded text must not give. Added tokens are the control tokens and the user-defined ones, such as
/// `<think>`, except those that are only white space.
enum class Shield { control_tokens, added_tokens };

/// Turns text into tokens and back. It is immutable, so threads may share one, and copies are cheap.
class Tokenizer {
public:
    /// Reads the `tokenizer.ggml.*` keys and keeps no reference to them. Throws bad input for a faulty vocabulary.
    explicit Tokenizer(const Metadata& metadata);

    /// Takes any bytes, and never adds BOS. With `parse_special`, the text of a control token gives that token.
    std::vector<Token> encode(std::string_view text, bool parse_special) const;

    /// Marks the text so that `encode_shielded` finds none of these tokens in it, whatever is put around it.
    std::string shield(std::string_view text, Shield against = Shield::control_tokens) const;
    /// Like `encode` with `parse_special`. The marks leave no trace in the tokens.
    std::vector<Token> encode_shielded(std::string_view text) const;

    /// Like `encode` and `encode_shielded`, but they stop and give nothing as soon as there are more than `max_tokens`.
    std::optional<std::vector<Token>> encode_within(std::string_view text, bool parse_special, size_t max_tokens) const;
    std::optional<std::vector<Token>> encode_shielded_within(std::string_view text, size_t max_tokens) const;

    /// The token's bytes, which may end inside a character (see `Utf8Stream`). A control token gives its text.
    /// This and the next two throw bad input for a token outside the vocabulary.
    std::string_view piece(Token token) const;
    bool is_control(Token token) const;
    bool ends_generation(Token token) const;

    /// The control or user-defined token with this spelling.
    std::optional<Token> special(std::string_view spelling) const;
    std::optional<Token> bos() const;
    std::optional<Token> eos() const;

    /// Whether the model expects `bos()` before a prompt. If so, there is one.
    bool adds_bos() const;

    int size() const;

    /// It is built at the first call, which takes a tenth of a second for a large vocabulary.
    const constraints::TokenTrie& trie() const;

private:
    struct Parts;
    std::shared_ptr<const Parts> parts_;
};

}  // namespace moe
