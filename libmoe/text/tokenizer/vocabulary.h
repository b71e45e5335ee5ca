#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/metadata.h"
#include "libmoe/text/token.h"

namespace moe::tokenizer {

inline constexpr Token no_token = -1;
inline constexpr size_t max_spelling_bytes = 4096;

/// Numbered as in `tokenizer.ggml.token_type`.
enum class TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

/// A list of strings in one allocation.
class StringList {
public:
    void push_back(std::string_view text) {
        bytes_ += text;
        offsets_.push_back(bytes_.size());
    }

    std::string_view operator[](size_t index) const {
        return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
    }

private:
    std::string bytes_;
    std::vector<size_t> offsets_ = {0};
};

/// The tokens as the model file spells them, their types, and the way from a spelling to its token.
class Vocabulary {
public:
    explicit Vocabulary(const Metadata& metadata);

    int size() const { return static_cast<int>(types_.size()); }
    std::string_view spelling(Token token) const { return spellings_[token]; }
    TokenType type(Token token) const { return types_[token]; }
    bool is_control(Token token) const {
        return type(token) == TokenType::control || type(token) == TokenType::unknown;
    }
    bool ends_generation(Token token) const;

    /// Whether the token takes in the white space before it, or after it.
    bool strips_left(Token token) const { return std::ranges::count(left_strippers_, token) > 0; }
    bool strips_right(Token token) const { return std::ranges::count(right_strippers_, token) > 0; }

    /// Special tokens are cut out of a text before it is encoded, and are spelt as plain text.
    bool is_special(Token token) const { return is_control(token) || type(token) == TokenType::user_defined; }

    /// Gives `no_token` for an unknown spelling.
    Token find(std::string_view spelling) const { return slots_[slot_of(spelling)]; }

    /// The token that `tokenizer.ggml.ROLE_token_id` names.
    std::optional<Token> token_for(const Metadata& metadata, std::string_view role) const;

    /// Throws unless the list under `key` has one entry for each token.
    void check_length(std::string_view key, size_t length) const;

private:
    Token checked_id(std::string_view key, int64_t id) const;
    std::vector<Token> listed_ids(const Metadata& metadata, std::string_view key) const;
    void read_types(const Metadata& metadata);
    void find_generation_ends(const Metadata& metadata);
    size_t slot_of(std::string_view spelling) const;

    StringList spellings_;
    std::vector<TokenType> types_;
    std::vector<Token> slots_;  ///< A hash table by spelling, probed linearly.
    std::vector<Token> generation_ends_;
    std::vector<Token> left_strippers_;
    std::vector<Token> right_strippers_;
};

}  // namespace moe::tokenizer
