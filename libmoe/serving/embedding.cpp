#include "libmoe/serving/embedding.h"

#include <cmath>
#include <numeric>

#include "libmoe/text/model_defaults.h"

namespace moe {

bool is_embedding_model(const Metadata& metadata) {
    constexpr int64_t of_last_token = 3;  // as llama.cpp numbers the ways to pool
    const std::string key = std::string(metadata.string("general.architecture")) + ".pooling_type";
    const int64_t pooling = metadata.integer(key, 0);
    if (pooling > 0 && pooling != of_last_token) {
        throw bad_input("{} is {}; only embedding models that pool their last token can be served, which have {}", key,
                        pooling, of_last_token);
    }
    return pooling == of_last_token;
}

std::vector<Token> tokens_to_embed(const Field& input, const ServedModel& model, bool truncates) {
    constexpr size_t ample_token_bytes = 64;
    const Tokenizer& tokenizer = model.assistant.tokenizer();
    const auto context = static_cast<size_t>(model.context);
    std::vector<Token> tokens;
    std::optional<Token> end;
    if (input.is_array()) {
        input.for_each(
            [&](const Field& token) { tokens.push_back(static_cast<Token>(token.integer(0, model.vocabulary - 1))); });
    } else {
        const std::string text = input.string();
        tokens = tokenizer.encode(std::string_view(text).substr(0, context * ample_token_bytes), false);
        ensure_bos(tokens, tokenizer);
        end = tokenizer.special("<|endoftext|>") ? tokenizer.special("<|endoftext|>") : tokenizer.eos();
        tokens.resize(
            std::max(tokens.size(), !truncates && text.size() > context * ample_token_bytes ? context + 1 : 0));
    }
    const size_t room = context - (end ? 1 : 0);
    if (tokens.size() > room && !truncates) {
        throw BadField(input.path(),
                       fmt::format("{} has more tokens than the context of {}; shorten it, or load the model with a "
                                   "larger `context`",
                                   input.path(), context),
                       "context_length_exceeded");
    }
    tokens.resize(std::min(tokens.size(), room));
    if (end) {
        tokens.push_back(*end);
    }
    check_prompt(tokens, model.context, model.vocabulary);
    return tokens;
}

std::optional<Token> Embedding::next(std::span<float> hidden_state) {
    values_.assign(hidden_state.begin(), hidden_state.begin() + std::min<ptrdiff_t>(width_, std::ssize(hidden_state)));
    const double length = std::sqrt(std::inner_product(values_.begin(), values_.end(), values_.begin(), 0.0));
    if (!std::isfinite(length)) {
        throw failure("the embedding is not finite; the model's file may be damaged");
    }
    for (float& value : values_) {
        value = length > 0 ? static_cast<float>(value / length) : 0;
    }
    return std::nullopt;
}

}  // namespace moe
