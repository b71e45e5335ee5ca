#pragma once

#include <fmt/format.h>

#include "libmoe/text/tokenizer.h"
#include "libmoe/text/utf8.h"

namespace moe::test {

enum Type : int64_t { normal = 1, unknown, control, user_defined, unused, byte };

/// A small vocabulary in which tokens 0 to 255 are the bytes.
struct Toy {
    Metadata settings;
    Metadata::Strings tokens;
    Metadata::Strings merges;
    Metadata::Integers types;
    Metadata::Reals scores;

    Token add(const std::string& spelling, Type type = normal, double score = 0) {
        tokens.push_back(spelling);
        types.push_back(type);
        scores.push_back(score);
        return static_cast<Token>(tokens.size() - 1);
    }

    void merge(const std::string& left, const std::string& right) {
        merges.push_back(left + " " + right);
        add(left + right);
    }

    Tokenizer load() const {
        Metadata metadata = settings;
        metadata.set("tokenizer.ggml.tokens", tokens);
        metadata.set("tokenizer.ggml.merges", merges);
        metadata.set("tokenizer.ggml.token_type", types);
        metadata.set("tokenizer.ggml.scores", scores);
        return Tokenizer(metadata);
    }
};

inline Toy byte_pair(const std::string& family = "qwen2") {
    Toy toy;
    toy.settings.set("tokenizer.ggml.model", "gpt2");
    toy.settings.set("tokenizer.ggml.pre", family);
    char32_t spare = 0x100;
    for (char32_t code = 0; code < 256; ++code) {
        std::string letter;
        append_utf8(letter, code < 33 || (code > 126 && code < 161) || code == 173 ? spare++ : code);
        toy.add(letter);
    }
    toy.merge("b", "c");
    toy.merge("a", "b");
    toy.merge("a", "a");
    toy.merge("aa", "aa");
    toy.merge("Ġ", "ab");
    toy.merge("Ġ", "Ġ");
    toy.add("abc");
    toy.add("<|im_end|>", control);
    toy.add("<think>", user_defined);
    return toy;
}

inline Toy sentence_piece() {
    Toy toy;
    toy.settings.set("tokenizer.ggml.model", "llama");
    for (int code = 0; code < 256; ++code) {
        toy.add(fmt::format("<0x{:02X}>", code), byte);
    }
    for (const char* letter : {"▁", "a", "b", "c"}) {
        toy.add(letter, normal, -100);
    }
    toy.add("ab", normal, -2);
    toy.add("bc", normal, -1);
    toy.add("aa", normal, -3);
    toy.add("▁ab", normal, -4);
    toy.add("<s>", control);
    toy.add("</s>", control);
    return toy;
}

}  // namespace moe::test
