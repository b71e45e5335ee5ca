// Chat templates for model files that bring none, as Ollama's may not. They know plain turns, and no tools.
#pragma once

#include "libmoe/text/tokenizer.h"

namespace moe {

struct BuiltinTemplate {
    std::string_view name;
    std::string_view source;  ///< for `ChatTemplate`
};

/// That of the model's family, which its special tokens give away. ChatML if they do not.
BuiltinTemplate builtin_template(const Metadata& metadata, const Tokenizer& tokenizer);

}  // namespace moe
