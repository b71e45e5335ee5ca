// OpenAI's chat completions and completions.
#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {
namespace {

std::string data_event(const Json& data) {
    return fmt::format("data: {}\n\n", json_line(data));
}

/// As a key it must be unique, so a part of a character is spelt by its bytes.
std::string legacy_spelling(std::string_view piece) {
    if (Utf8Stream().push(piece) == piece) {
        return std::string(piece);
    }
    std::string spelling = "bytes:";
    for (const unsigned char byte : piece) {
        spelling += fmt::format("\\x{:02x}", byte);
    }
    return spelling;
}

class OpenAiWriter final : public AnswerWriter {
public:
    explicit OpenAiWriter(Context context) : AnswerWriter(std::move(context)), choices_(delivery().choices) {}

    std::string add(int choice, const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) override {
        Logprobs unsent = logprobs ? std::span(&*logprobs, 1) : Logprobs();
        if (!delivery().is_streamed) {
            choices_[choice].answer.add(parts);
            choices_[choice].logprobs.insert(choices_[choice].logprobs.end(), unsent.begin(), unsent.end());
            return {};
        }
        std::string events;
        for (const AnswerPart& part : parts) {
            events += chunk(choice, delta_of(choice, part), std::exchange(unsent, {}), nullptr);
        }
        return unsent.empty() ? events : chunk(choice, Json::object(), unsent, nullptr);
    }

    std::string pulse(int choice) override { return chunk(choice, Json::object(), {}, nullptr); }

    std::string end_choice(int choice, const Outcome& outcome) override {
        return delivery().is_streamed ? chunk(choice, Json::object(), {}, Generation::name_of(outcome.reason)) : "";
    }

    std::string ending(const std::vector<Outcome>& outcomes) override {
        Json choices = Json::array();
        if (delivery().is_streamed) {
            return (delivery().streams_usage ? data_event(with_usage(envelope_of(choices), outcomes)) : "") +
                   "data: [DONE]\n\n";
        }
        for (int choice = 0; choice < delivery().choices; ++choice) {
            choices.push_back(choice_of(choice, whole_message(choice), choices_[choice].logprobs,
                                        Generation::name_of(outcomes[choice].reason)));
        }
        return json_text(with_usage(envelope_of(std::move(choices)), outcomes));
    }

    std::string failure(const Refusal& refusal) override { return data_event(refusal.body(ErrorShape::openai)); }

private:
    using Logprobs = std::span<const TokenLogprobs>;

    struct Choice {
        Answer answer;  ///< unless it is streamed; and so the logprobs
        std::vector<TokenLogprobs> logprobs;
        size_t streamed_calls = 0;
        size_t text_offset = 0;
        bool has_role = false;
    };

    Json new_call(const std::string& name, const std::string& arguments) {
        return tool_call(fmt::format("call_{}{}", id(), calls_++), name, arguments);
    }

    Json delta_of(int choice, const AnswerPart& part) {
        if (part.kind != AnswerPart::Kind::call) {
            return {{part.kind == AnswerPart::Kind::content ? "content" : "reasoning_content", part.text}};
        }
        Json call = {{"index", choices_[choice].streamed_calls++}};
        call.update(new_call(part.text, part.arguments));
        return {{"tool_calls", Json::array({call})}};
    }

    Json whole_message(int choice) {
        const Answer& answer = choices_[choice].answer;
        Json message = {{"content", answer.content.empty() && !answer.calls.empty() ? Json() : Json(answer.content)}};
        if (!answer.reasoning.empty()) {
            message["reasoning_content"] = answer.reasoning;
        }
        for (const Answer::Call& call : answer.calls) {
            message["tool_calls"].push_back(new_call(call.name, call.arguments));
        }
        return message;
    }

    Json legacy_logprobs(Logprobs logprobs, size_t& text_offset) const {
        const Tokenizer& tokenizer = context().tokenizer;
        const Json none = Json::array();
        Json lists = {{"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
        for (const TokenLogprobs& each : logprobs) {
            const std::string_view piece = tokenizer.piece(each.chosen.token);
            lists["tokens"].push_back(legacy_spelling(piece));
            lists["token_logprobs"].push_back(finite(each.chosen.logprob));
            lists["text_offset"].push_back(text_offset);
            if (!tokenizer.is_control(each.chosen.token)) {
                text_offset += std::ranges::count_if(piece, [](char byte) { return (byte & 0xC0) != 0x80; });
            }
            Json& likeliest = lists["top_logprobs"].emplace_back(Json::object());
            for (const TokenLogprobs::Entry& entry : each.likeliest) {
                likeliest.emplace(legacy_spelling(tokenizer.piece(entry.token)), finite(entry.logprob));
            }
        }
        return lists;
    }

    Json logprobs_of(int choice, Logprobs logprobs) {
        if (!delivery().has_logprobs || (delivery().is_streamed && logprobs.empty())) {
            return nullptr;
        }
        if (!delivery().is_chat) {
            return legacy_logprobs(logprobs, choices_[choice].text_offset);
        }
        Json content = Json::array();
        for (const TokenLogprobs& each : logprobs) {
            content.push_back(logprobs_json(each, context().tokenizer));
        }
        return {{"content", std::move(content)}};
    }

    Json choice_of(int index, Json message, Logprobs logprobs, const Json& finish_reason) {
        Json choice = {{"index", index}};
        if (delivery().is_chat) {
            Json& target = choice[delivery().is_streamed ? "delta" : "message"];
            target = std::exchange(choices_[index].has_role, true) ? Json::object() : Json({{"role", "assistant"}});
            target.update(message);
        } else {
            choice["text"] = message.contains("content") ? std::move(message["content"]) : Json("");
        }
        choice["logprobs"] = logprobs_of(index, logprobs);
        choice["finish_reason"] = finish_reason;
        return choice;
    }

    std::string chunk(int choice, Json delta, Logprobs logprobs, const Json& finish_reason) {
        return data_event(envelope_of(Json::array({choice_of(choice, std::move(delta), logprobs, finish_reason)})));
    }

    Json envelope_of(Json choices) const {
        const char* chat_kind = delivery().is_streamed ? "chat.completion.chunk" : "chat.completion";
        return {{"id", (delivery().is_chat ? "chatcmpl-" : "cmpl-") + id()},
                {"object", delivery().is_chat ? chat_kind : "text_completion"},
                {"created", created()},
                {"model", context().model},
                {"choices", std::move(choices)}};
    }

    /// The timings are those of the first choice. They have the names of llama.cpp's server, which some clients show.
    static Json with_usage(Json envelope, const std::vector<Outcome>& outcomes) {
        const Generation::Usage& first = outcomes.front().usage;
        int generated = 0;
        int reasoned = 0;
        for (const Outcome& outcome : outcomes) {
            generated += outcome.usage.generated_tokens;
            reasoned += outcome.usage.reasoning_tokens;
        }
        envelope["usage"] = {{"prompt_tokens", first.prompt_tokens},
                             {"completion_tokens", generated},
                             {"total_tokens", first.prompt_tokens + generated},
                             {"prompt_tokens_details", {{"cached_tokens", first.cached_tokens}}}};
        if (reasoned > 0) {
            envelope["usage"]["completion_tokens_details"] = {{"reasoning_tokens", reasoned}};
        }
        envelope["timings"] = {{"cache_n", first.cached_tokens},
                               {"prompt_n", first.read_tokens},
                               {"prompt_ms", 1000 * first.prompt_seconds},
                               {"prompt_per_second", first.prompt_speed()},
                               {"predicted_n", first.generated_tokens},
                               {"predicted_ms", 1000 * first.decode_seconds},
                               {"predicted_per_second", first.decode_speed()}};
        if (first.drafted_tokens > 0) {
            envelope["timings"].update(
                {{"draft_n", first.drafted_tokens}, {"draft_n_accepted", first.accepted_tokens}});
        }
        return envelope;
    }

    std::vector<Choice> choices_;
    size_t calls_ = 0;
};

std::unique_ptr<AnswerWriter> make_openai_writer(AnswerWriter::Context context, const Json& /*request*/) {
    return std::make_unique<OpenAiWriter>(std::move(context));
}

}  // namespace

const Protocol openai_chat = {nullptr, make_openai_writer, ErrorShape::openai};
const Protocol openai_completions = {nullptr, make_openai_writer, ErrorShape::openai, false};

}  // namespace moe::program::server
