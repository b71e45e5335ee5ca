#include "moe-run/server/protocols/embeddings.h"

#include <openssl/evp.h>

#include "libmoe/serving/embedding.h"
#include "moe-run/server/protocols/refusal.h"

namespace moe::program::server {
namespace {

constexpr size_t max_inputs = 2048;  // as OpenAI's

std::string base64_of(std::span<const float> values) {
    std::string text((values.size_bytes() + 2) / 3 * 4, '\0');
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                    reinterpret_cast<const unsigned char*>(values.data()), static_cast<int>(values.size_bytes()));
    return text;
}

/// What the inputs of one request share. Once they are queued, only the model's thread uses it.
struct EmbeddingBatch {
    Errand errand;
    EmbeddingShape shape;
    bool in_base64;
    std::vector<Json> vectors = {};
    size_t ended = 0;
    size_t tokens = 0;
    bool has_failed = false;

    Json response() {
        const std::string& model = errand.model->served().name;
        if (shape == EmbeddingShape::ollama_single) {
            return {{"embedding", std::move(vectors.front())}};
        }
        if (shape == EmbeddingShape::ollama) {
            return {{"model", model}, {"embeddings", std::move(vectors)}, {"prompt_eval_count", tokens}};
        }
        Json data = Json::array();
        for (Json& vector : vectors) {
            data.push_back({{"object", "embedding"}, {"index", data.size()}, {"embedding", std::move(vector)}});
        }
        return {{"object", "list"},
                {"model", model},
                {"data", std::move(data)},
                {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
    }
};

class RequestedEmbedding final : public Embedding {
public:
    RequestedEmbedding(std::vector<Token> tokens, int width, std::shared_ptr<EmbeddingBatch> batch, size_t index)
        : Embedding(std::move(tokens), width), batch_(std::move(batch)), index_(index) {}

    bool is_cancelled() const override { return batch_->has_failed || batch_->errand.exchange->is_abandoned(); }

    void finish(Ending ending, std::string_view error) override {
        EmbeddingBatch& batch = *batch_;
        if (ending != Ending::complete) {
            batch.has_failed = true;
            const Refusal refusal = ending == Ending::failed ? Refusal(500, std::string(error))
                                                             : Refusal(503, "the server is shutting down");
            batch.errand.exchange->finish(
                refusal.response(batch.shape == EmbeddingShape::openai ? ErrorShape::openai : ErrorShape::ollama));
            return;
        }
        batch.vectors[index_] = batch.in_base64 ? Json(base64_of(values())) : Json(values());
        batch.tokens += prompt().size();
        if (++batch.ended == batch.vectors.size()) {
            batch.errand.metrics.count_request("stop", {}, std::nullopt);
            batch.errand.reply(batch.response());
        }
    }

private:
    std::shared_ptr<EmbeddingBatch> batch_;
    size_t index_;
};

/// One or several, each a text or an array of tokens.
std::vector<Field> inputs_in(const Field& field) {
    field.expect(field.is_string() || (field.is_array() && !field.json().empty()), "a text, or an array of texts");
    if (field.is_string() || field.json().front().is_number()) {
        return {field};
    }
    field.expect(field.json().size() <= max_inputs, fmt::format("at most {} texts", max_inputs));
    return field.items();
}

}  // namespace

void start_embeddings(Errand errand, EmbeddingShape shape) {
    const ModelPool::Handle model = errand.model;
    const int full_width = model->embedding_width();
    if (full_width == 0) {
        throw bad_input("{} is no embedding model; if it is one that pools its last token, serve it with --embeddings",
                        model->served().name);
    }
    const Json request = std::exchange(errand.body, {});
    const Field body(request);
    const std::string format = body["encoding_format"].string("float");
    body["encoding_format"].expect(format == "float" || format == "base64", "float or base64");
    const auto width = static_cast<int>(body["dimensions"].integer(1, full_width, full_width));
    const bool truncates = shape != EmbeddingShape::openai && body["truncate"].boolean(true);

    const auto batch = std::make_shared<EmbeddingBatch>(EmbeddingBatch{std::move(errand), shape, format == "base64"});
    std::vector<std::shared_ptr<Job>> jobs;
    for (const Field& input : inputs_in(body[shape == EmbeddingShape::ollama_single ? "prompt" : "input"])) {
        jobs.push_back(std::make_shared<RequestedEmbedding>(tokens_to_embed(input, model->served(), truncates), width,
                                                            batch, jobs.size()));
    }
    batch->vectors.resize(jobs.size());
    model->submit(std::move(jobs), [&] { batch->errand.exchange->keep_alive("application/json", "\n"); });
}

}  // namespace moe::program::server
