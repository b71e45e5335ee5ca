#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/metadata.h"
#include "libmoe/text/tokenizer/pre_tokenizer.h"
#include "libmoe/text/tokenizer/token_list.h"
#include "libmoe/text/tokenizer/vocabulary.h"

namespace moe::tokenizer {

/// One way of spelling ordinary text, the kind that lies between special tokens.
class Encoding {
public:
    virtual ~Encoding() = default;

    /// Appends the tokens of `text`, which is not empty. It never gives a special token for that token's spelling.
    virtual void encode(std::string_view text, TokenList& tokens) const = 0;

    /// The bytes that the spelling of a normal token stands for.
    virtual std::string decode(std::string_view spelling) const = 0;

    /// For files that do not say.
    virtual Habits habits() const = 0;
};

// `vocabulary` must outlive the encoding.
std::unique_ptr<Encoding> make_byte_pair(const Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Encoding> make_sentence_piece(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace moe::tokenizer
