#include "moe-run/server/protocols/tokens.h"

#include "libmoe/text/model_defaults.h"
#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {
namespace {

/// Clients ask about texts beyond the context, to learn how much to cut.
constexpr size_t max_counted_tokens = size_t{1} << 21;

Refusal too_many_tokens() {
    return {400, fmt::format("the text has more than {} tokens", max_counted_tokens), "context_length_exceeded"};
}

std::vector<Token> tokens_of_conversation(Json request, const Assistant& assistant) {
    std::optional<Prompt> prompt = read_conversation(std::move(request), assistant, max_counted_tokens);
    return prompt ? std::move(prompt->tokens) : throw too_many_tokens();
}

}  // namespace

Json tokenized(const Errand& errand) {
    const Field body(errand.body);
    const Tokenizer& tokenizer = errand.model->served().assistant.tokenizer();
    std::optional<std::vector<Token>> tokens =
        tokenizer.encode_within(body["content"].string(""), body["parse_special"].boolean(true), max_counted_tokens);
    if (!tokens) {
        throw too_many_tokens();
    }
    if (body["add_special"].boolean(false)) {
        ensure_bos(*tokens, tokenizer);
    }
    if (!body["with_pieces"].boolean(false)) {
        return {{"tokens", *tokens}};
    }
    Json pieces = Json::array();
    for (const Token token : *tokens) {
        const std::string_view piece = tokenizer.piece(token);
        const bool is_text = Utf8Stream().push(piece) == piece;
        pieces.push_back(
            {{"id", token}, {"piece", is_text ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()))}});
    }
    return {{"tokens", std::move(pieces)}};
}

Json detokenized(const Errand& errand) {
    const Tokenizer& tokenizer = errand.model->served().assistant.tokenizer();
    std::string text;
    Field(errand.body)["tokens"].for_each([&](const Field& token) {
        text += tokenizer.piece(static_cast<Token>(token.integer(0, tokenizer.size() - 1)));
    });
    return {{"content", std::move(text)}};
}

Json applied_template(const Errand& errand) {
    const Assistant& assistant = errand.model->served().assistant;
    const Tokenizer& tokenizer = assistant.tokenizer();
    const std::vector<Token> tokens = tokens_of_conversation(errand.body, assistant);
    std::string text;
    for (const Token token : std::span(tokens).subspan(tokenizer.adds_bos() ? 1 : 0)) {  // A completion adds it again.
        text += tokenizer.piece(token);
    }
    return {{"prompt", std::move(text)}};
}

Json counted_tokens(const Errand& errand) {
    Json request = anthropic_messages.translate(Field(errand.body));
    return {{"input_tokens", tokens_of_conversation(std::move(request), errand.model->served().assistant).size()}};
}

Json properties_of(const HostedModel& model) {
    const ServedModel& served = model.served();
    const Tokenizer& tokenizer = served.assistant.tokenizer();
    const GenerationOptions options = served.assistant.generation_options();
    const SamplerOptions& sampling = options.sampling;
    const auto spelling = [&](std::optional<Token> token) { return token ? tokenizer.piece(*token) : ""; };
    const Json parameters = {{"n_predict", options.max_tokens},
                             {"temperature", sampling.temperature},
                             {"top_k", sampling.top_k},
                             {"top_p", sampling.top_p},
                             {"min_p", sampling.min_p},
                             {"repeat_last_n", sampling.repeat_last_n},
                             {"repeat_penalty", sampling.repeat_penalty},
                             {"presence_penalty", sampling.presence_penalty},
                             {"frequency_penalty", sampling.frequency_penalty}};
    return {{"default_generation_settings", {{"n_ctx", served.context}, {"params", parameters}}},
            {"total_slots", model.plan().limits.sequences},
            {"model_alias", served.name},
            {"model_path", served.name},
            {"modalities", {{"vision", false}, {"audio", false}}},
            {"chat_template", served.assistant.template_source()},
            {"bos_token", spelling(tokenizer.bos())},
            {"eos_token", spelling(tokenizer.eos())},
            {"build_info", "libmoe " MOE_VERSION}};
}

}  // namespace moe::program::server
