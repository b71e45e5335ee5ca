#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace moe::tokenizer {

/// What else a family of tokenizers does, where the file does not say.
struct Habits {
    bool composes = false;        ///< Text is put into NFC first.
    bool ignores_merges = false;  ///< A word that is in the vocabulary skips the merges.
    bool adds_bos = false;
};

/// Divides text into the words that byte-level BPE encodes one by one.
class PreTokenizer {
public:
    using Visit = std::function<void(std::string_view word)>;
    using Pattern = std::shared_ptr<const pcre2_real_code_8>;

    /// `name` is the value of `tokenizer.ggml.pre`. Throws bad input for an unknown one.
    explicit PreTokenizer(std::string_view name);

    /// Visits the words in order. Together they are the text. A byte that is not UTF-8 is a word of its own.
    void split(std::string_view text, const Visit& visit) const;

    const Habits& habits() const { return habits_; }

private:
    std::vector<Pattern> passes_;
    Habits habits_;
};

}  // namespace moe::tokenizer
