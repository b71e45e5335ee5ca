#include "libmoe/text/model_defaults.h"

#include <algorithm>

namespace moe {

SamplerOptions advised_sampling(const Metadata& metadata) {
    const auto take = [&]<class T>(T& value, const std::string& name) {
        const std::string key = "general.sampling." + name;
        if constexpr (std::is_integral_v<T>) {
            value = static_cast<T>(metadata.integer(key, value));
        } else {
            value = static_cast<T>(metadata.real(key, value));
        }
    };
    SamplerOptions options;
    take(options.temperature, "temp");
    take(options.top_k, "top_k");
    take(options.top_p, "top_p");
    take(options.min_p, "min_p");
    take(options.repeat_penalty, "penalty_repeat");
    take(options.presence_penalty, "penalty_present");
    take(options.frequency_penalty, "penalty_freq");
    take(options.repeat_last_n, "penalty_last_n");
    options.top_k = std::max(options.top_k, 0);  // Some files say -1 for "off".
    int64_t seed = -1;
    take(seed, "seed");
    options.seed = seed < 0 ? std::random_device()() : seed;
    return options;
}

std::string_view own_template(const Metadata& metadata) {
    return metadata.string("tokenizer.chat_template", "");
}

ChatTemplate template_with_tokens(std::string_view source, const Tokenizer& tokenizer) {
    const auto text_of = [&](std::optional<Token> token) { return token ? tokenizer.piece(*token) : ""; };
    return {source, text_of(tokenizer.bos()), text_of(tokenizer.eos())};
}

void ensure_bos(std::vector<Token>& prompt, const Tokenizer& tokenizer) {
    if (tokenizer.adds_bos() && (prompt.empty() || prompt.front() != tokenizer.bos())) {
        prompt.insert(prompt.begin(), tokenizer.bos().value());
    }
}

}  // namespace moe
