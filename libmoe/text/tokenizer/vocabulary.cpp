#include "libmoe/text/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"

namespace moe::tokenizer {
namespace {

constexpr size_t max_tokens = size_t{1} << 24;

/// Files often name only one of the tokens that end a reply, so the others are known by their spelling.
constexpr std::array generation_end_spellings = {
    // The end of a turn or of a text.
    "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|return|>", "<|call|>",
    "<|calls|>", "<|flush|>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "</s>", "<EOT>", "_<EOT>", "[EOT]",
    "[EOS]", "<｜end▁of▁sentence｜>", "<turn|>", "<|tool_response>",
    // Padding and the start of another file, in models that fill in code.
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>",
    "<reponame>", "<|file_sep|>"};

}  // namespace

Vocabulary::Vocabulary(const Metadata& metadata) {
    const Metadata::Strings& spellings = metadata.strings("tokenizer.ggml.tokens");
    if (spellings.empty() || spellings.size() > max_tokens) {
        throw bad_input("the vocabulary has {} tokens; expected 1 to {}", spellings.size(), max_tokens);
    }
    types_.assign(spellings.size(), TokenType::normal);
    read_types(metadata);

    slots_.assign(std::bit_ceil(2 * spellings.size()), no_token);
    for (Token token = 0; token < size(); ++token) {
        const std::string& text = spellings[token];
        if (text.size() > max_spelling_bytes) {
            throw bad_input("token {} has {} bytes; expected at most {}", token, text.size(), max_spelling_bytes);
        }
        spellings_.push_back(text);
        // Of two tokens with one spelling the later wins, unless that would hide a normal token behind a special one.
        Token& slot = slots_[slot_of(text)];
        if (slot == no_token || is_special(slot) || !is_special(token)) {
            slot = token;
        }
    }
    find_generation_ends(metadata);
    left_strippers_ = listed_ids(metadata, "moe.lstrip_token_ids");
    right_strippers_ = listed_ids(metadata, "moe.rstrip_token_ids");
}

bool Vocabulary::ends_generation(Token token) const {
    return std::ranges::find(generation_ends_, token) != generation_ends_.end();
}

std::optional<Token> Vocabulary::token_for(const Metadata& metadata, std::string_view role) const {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (!metadata.contains(key)) {
        return std::nullopt;
    }
    return checked_id(key, metadata.integer(key));
}

Token Vocabulary::checked_id(std::string_view key, int64_t id) const {
    if (id < 0 || id >= size()) {
        throw bad_input("the model's {} is {}; expected 0 to {}", key, id, size() - 1);
    }
    return static_cast<Token>(id);
}

std::vector<Token> Vocabulary::listed_ids(const Metadata& metadata, std::string_view key) const {
    std::vector<Token> tokens;
    if (metadata.contains(key)) {
        for (const int64_t id : metadata.integers(key)) {
            tokens.push_back(checked_id(key, id));
        }
    }
    return tokens;
}

void Vocabulary::check_length(std::string_view key, size_t length) const {
    if (length != types_.size()) {
        throw bad_input("the model's {} has {} entries; expected {}, one for each token", key, length, size());
    }
}

void Vocabulary::read_types(const Metadata& metadata) {
    constexpr std::string_view key = "tokenizer.ggml.token_type";
    if (!metadata.contains(key)) {
        return;
    }
    const Metadata::Integers& types = metadata.integers(key);
    check_length(key, types.size());
    for (Token token = 0; token < size(); ++token) {
        const int64_t type = types[token];
        if (type < 0 || type > static_cast<int64_t>(TokenType::byte)) {
            throw bad_input("token {} has type {}; expected 0 to 6", token, type);
        }
        types_[token] = type == 0 ? TokenType::unused : static_cast<TokenType>(type);
    }
}

void Vocabulary::find_generation_ends(const Metadata& metadata) {
    // gpt-oss and its kin close every message with <|end|>, and the whole reply with another token.
    const bool end_is_inner = find("<|return|>") != no_token || find("<|flush|>") != no_token;
    for (const std::string_view text : generation_end_spellings) {
        const Token token = find(text);
        if (token == no_token || (text == "<|end|>" && end_is_inner)) {
            continue;
        }
        if (text == "</s>" && (type(token) == TokenType::normal || find("<turn|>") != no_token)) {
            continue;  // In Qwen's vocabulary and Gemma's this is just an HTML tag.
        }
        types_[token] = TokenType::control;
        generation_ends_.push_back(token);
    }
    for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
        if (const auto token = token_for(metadata, role)) {
            generation_ends_.push_back(*token);
        }
    }
    std::ranges::copy(listed_ids(metadata, "tokenizer.ggml.eos_token_ids"), std::back_inserter(generation_ends_));
}

size_t Vocabulary::slot_of(std::string_view text) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = std::hash<std::string_view>{}(text)&mask;
    while (slots_[slot] != no_token && spelling(slots_[slot]) != text) {
        slot = (slot + 1) & mask;
    }
    return slot;
}

}  // namespace moe::tokenizer
