// How a model's file says that it should be prompted and sampled.
#pragma once

#include "libmoe/text/chat_template.h"
#include "libmoe/text/sampler.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// The defaults, but for what the file advises. The seed is random unless it names one.
SamplerOptions advised_sampling(const Metadata& metadata);

/// Empty if the file brings none.
std::string_view own_template(const Metadata& metadata);

ChatTemplate template_with_tokens(std::string_view source, const Tokenizer& tokenizer);

/// Puts BOS first, if the model expects it and it is not there yet.
void ensure_bos(std::vector<Token>& prompt, const Tokenizer& tokenizer);

}  // namespace moe
