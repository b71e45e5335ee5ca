// Perplexity by llama.cpp's method, so that the figures compare: the text is cut into chunks that each start afresh,
// and the predictions of each one's second half are scored.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "libmoe/text/tokenizer.h"
#include "moe-run/files/input.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

constexpr int usual_chunk_tokens = 512;
constexpr int least_chunk_tokens = 8;

/// The negative log-likelihoods of tokens.
class Surprise {
public:
    void add(std::span<const float> logits, Token actual) {
        const float peak = std::ranges::max(logits);
        double total = 0;
        for (const float logit : logits) {
            total += std::exp(logit - peak);
        }
        const double surprise = std::log(total) + peak - logits[actual];
        if (!std::isfinite(surprise)) {
            throw failure("the model gave logits that are not finite; its file may be damaged");
        }
        ++count_;
        sum_ += surprise;
        squares_ += surprise * surprise;
    }

    double perplexity() const { return std::exp(sum_ / count_); }

    double standard_error() const {
        const double variance = std::max(0.0, squares_ / count_ - std::pow(sum_ / count_, 2));
        return perplexity() * std::sqrt(variance / (count_ - 1));
    }

private:
    double count_ = 0;
    double sum_ = 0;
    double squares_ = 0;
};

std::vector<Token> read_tokens(const std::string& path, const Tokenizer& tokenizer) {
    std::string text = read_text(path);
    if (text.ends_with('\n')) {
        text.pop_back();
    }
    std::vector<Token> tokens = tokenizer.encode(text, false);
    if (tokenizer.adds_bos()) {
        tokens.insert(tokens.begin(), tokenizer.bos().value());
    }
    return tokens;
}

void score_chunk(Decoder& decoder, std::span<const Token> chunk, Surprise& surprise) {
    constexpr int max_rows = 256;  // of logits at a time: each may take a megabyte
    const int first_scored = static_cast<int>(chunk.size()) / 2;
    const int end = static_cast<int>(chunk.size()) - 1;
    const size_t vocabulary = decoder.vocabulary();
    std::vector<float> logits(std::min(max_rows, end - first_scored) * vocabulary);
    decoder.clear(0);
    for (int position = 0; position < end;) {
        stop_if_interrupted();
        const int first_wanted = std::max(position, first_scored);
        const int batch_end = std::min({end, position + decoder.limits().batch_tokens, first_wanted + max_rows});
        std::vector<BatchToken> batch;
        for (; position < batch_end; ++position) {
            batch.push_back({0, position, chunk[position], position >= first_scored});
        }
        decoder.decode(batch, logits);
        for (int row = 0; first_wanted + row < batch_end; ++row) {
            surprise.add(std::span(logits).subspan(row * vocabulary, vocabulary), chunk[first_wanted + row + 1]);
        }
    }
}

}  // namespace

void run(const PerplexityCommand& options) {
    const size_t chunk_tokens = options.placement.plan_options.context.value_or(usual_chunk_tokens);
    if (chunk_tokens < least_chunk_tokens) {
        throw bad_input("-c is {}; expected at least {}", chunk_tokens, least_chunk_tokens);
    }
    if (options.chunks == 0) {
        throw bad_input("--chunks is 0; expected at least 1, or -1 for all");
    }
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    const Tokenizer tokenizer(file.metadata());
    std::vector<Token> tokens = read_tokens(options.text_file, tokenizer);
    const size_t chunks = std::min(tokens.size() / chunk_tokens, static_cast<size_t>(options.chunks));
    if (chunks == 0) {
        throw bad_input("{} has {} tokens and a chunk takes {}; give a longer text, or lower -c", options.text_file,
                        tokens.size(), chunk_tokens);
    }
    PlanInputs inputs = gather_inputs(file, description, options.placement);
    inputs.options.context = chunk_tokens;
    const Plan plan = inputs.solve(measurements());
    RunLogs logs(options.run, file, options.placement, {options.text_file});

    announce(plan, inputs, options.placement);
    const std::unique_ptr<LoadedModel> model = load(inputs, plan, &logs);
    Surprise surprise;
    for (size_t index = 0; index < chunks; ++index) {
        const std::span<Token> chunk = std::span(tokens).subspan(index * chunk_tokens, chunk_tokens);
        chunk.front() = tokenizer.adds_bos() ? tokenizer.bos().value() : chunk.front();
        score_chunk(model->decoder(), chunk, surprise);
        note(fmt::format("[{} of {}] {:.4f}", index + 1, chunks, surprise.perplexity()));
    }
    print(fmt::format("Final estimate: PPL = {:.4f} +/- {:.5f}\n", surprise.perplexity(), surprise.standard_error()));
}

}  // namespace moe::program
