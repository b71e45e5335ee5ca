// Embeddings as Qwen3-Embedding makes them: the last hidden state of an end token that follows the text.
#pragma once

#include "libmoe/serving/request.h"

namespace moe {

/// Whether a model's file says that it is for embeddings. Throws bad input if it makes them in another way.
bool is_embedding_model(const Metadata& metadata);

/// `input` is a text, or tokens that are taken as they are. What does not fit the context is bad input, unless it
/// `truncates`.
std::vector<Token> tokens_to_embed(const Field& input, const ServedModel& model, bool truncates);

/// A job for a decoder that gives hidden states. A subclass takes the result to whoever asked.
class Embedding : public Job {
public:
    /// With a width below the model's, it keeps the first values, for which these models are trained too.
    Embedding(std::vector<Token> tokens, int width) : tokens_(std::move(tokens)), width_(width) {}

    std::span<const Token> prompt() const final { return tokens_; }
    std::optional<std::string> cache_owner() const final { return std::nullopt; }
    void on_progress(int /*cached*/, int /*read*/) final {}
    std::optional<Token> next(std::span<float> hidden_state) final;

    /// Of length 1, once the job is complete.
    const std::vector<float>& values() const { return values_; }

private:
    std::vector<Token> tokens_;
    int width_;
    std::vector<float> values_;
};

}  // namespace moe
