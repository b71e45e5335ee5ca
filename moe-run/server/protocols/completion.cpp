#include "moe-run/server/protocols/completion.h"

#include <boost/algorithm/string/replace.hpp>
#include <ctime>

#include "moe-run/server/protocols/refusal.h"
#include "moe-run/terminal/answering.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {
namespace {

using Kind = AnswerPart::Kind;

constexpr double longest_gap_seconds = 2;
constexpr double progress_log_seconds = 5;

std::string random_id() {
    std::random_device random;
    return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

/// JSON may hold these three as they are, but clients that read with httpx end a line at them.
std::string event_of(std::string data) {
    boost::replace_all(data, "\u0085", R"(\u0085)");
    boost::replace_all(data, "\u2028", R"(\u2028)");
    boost::replace_all(data, "\u2029", R"(\u2029)");
    return fmt::format("data: {}\n\n", data);
}

/// JSON has no infinity, and this is what OpenAI gives instead.
double finite(double logprob) {
    return std::max(logprob, -9999.0);
}

Json chat_entry(const TokenLogprobs::Entry& entry, const Tokenizer& tokenizer) {
    const std::string_view piece = tokenizer.piece(entry.token);
    return {{"token", piece},
            {"logprob", finite(entry.logprob)},
            {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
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

}  // namespace

Completion::Completion(CompletionRequest request, const ServedModel& model, std::shared_ptr<Exchange> exchange,
                       Metrics& metrics)
    : Generation(model.assistant.tokenizer(), std::move(request.prompt), std::move(request.options)),
      delivery_(request.delivery),
      model_(model),
      exchange_(std::move(exchange)),
      metrics_(metrics),
      id_(random_id()),
      created_(std::time(nullptr)) {}

void Completion::accept() {
    if (delivery_.is_streamed) {
        exchange_->keep_alive("text/event-stream", ": working\n\n");
        exchange_->send("");
    } else {
        exchange_->keep_alive("application/json", "\n");  // JSON may begin with white space.
    }
}

Json Completion::call_of(const Answer::Call& call, size_t index) const {
    return {{"id", fmt::format("call_{}{}", id_, index)},
            {"type", "function"},
            {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json Completion::delta_of(const AnswerPart& part) {
    if (part.kind != Kind::call) {
        return {{part.kind == Kind::content ? "content" : "reasoning_content", part.text}};
    }
    Json call = {{"index", streamed_calls_}};
    call.update(call_of({part.text, part.arguments}, streamed_calls_++));
    return {{"tool_calls", Json::array({call})}};
}

Json Completion::whole_message() const {
    Json message = {{"content", answer_.content.empty() && !answer_.calls.empty() ? Json() : Json(answer_.content)}};
    if (!answer_.reasoning.empty() && delivery_.shows_reasoning) {
        message["reasoning_content"] = answer_.reasoning;
    }
    for (size_t index = 0; const Answer::Call& call : answer_.calls) {
        message["tool_calls"].push_back(call_of(call, index++));
    }
    return message;
}

Json Completion::logprobs_of(std::span<const TokenLogprobs> logprobs) {
    if (!delivery_.has_logprobs || (delivery_.is_streamed && logprobs.empty())) {
        return nullptr;
    }
    if (delivery_.is_chat) {
        Json content = Json::array();
        for (const TokenLogprobs& each : logprobs) {
            Json& likeliest = content.emplace_back(chat_entry(each.chosen, tokenizer()))["top_logprobs"] =
                Json::array();
            for (const TokenLogprobs::Entry& entry : each.likeliest) {
                likeliest.push_back(chat_entry(entry, tokenizer()));
            }
        }
        return {{"content", std::move(content)}};
    }
    const Json none = Json::array();
    Json lists = {{"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
    for (const TokenLogprobs& each : logprobs) {
        const std::string_view piece = tokenizer().piece(each.chosen.token);
        lists["tokens"].push_back(legacy_spelling(piece));
        lists["token_logprobs"].push_back(finite(each.chosen.logprob));
        lists["text_offset"].push_back(text_offset_);
        if (!tokenizer().is_control(each.chosen.token)) {
            text_offset_ += std::ranges::count_if(piece, [](char byte) { return (byte & 0xC0) != 0x80; });
        }
        Json& likeliest = lists["top_logprobs"].emplace_back(Json::object());
        for (const TokenLogprobs::Entry& entry : each.likeliest) {
            likeliest.emplace(legacy_spelling(tokenizer().piece(entry.token)), finite(entry.logprob));
        }
    }
    return lists;
}

Json Completion::choice_of(Json message, std::span<const TokenLogprobs> logprobs, const Json& finish_reason) {
    Json choice = {{"index", 0}};
    if (delivery_.is_chat) {
        Json& target = choice[delivery_.is_streamed ? "delta" : "message"];
        target = std::exchange(has_role_, true) ? Json::object() : Json({{"role", "assistant"}});
        target.update(message);
    } else {
        choice["text"] = message.contains("content") ? std::move(message["content"]) : Json("");
    }
    choice["logprobs"] = logprobs_of(logprobs);
    choice["finish_reason"] = finish_reason;
    return Json::array({std::move(choice)});
}

Json Completion::envelope_of(Json choices) const {
    const char* chat_kind = delivery_.is_streamed ? "chat.completion.chunk" : "chat.completion";
    return {{"id", (delivery_.is_chat ? "chatcmpl-" : "cmpl-") + id_},
            {"object", delivery_.is_chat ? chat_kind : "text_completion"},
            {"created", created_},
            {"model", model_.name},
            {"choices", std::move(choices)}};
}

/// The timings have the names of llama.cpp's server, which some clients show.
Json Completion::with_usage(Json envelope) const {
    const Usage& used = usage();
    envelope["usage"] = {{"prompt_tokens", used.prompt_tokens},
                         {"completion_tokens", used.generated_tokens},
                         {"total_tokens", used.prompt_tokens + used.generated_tokens},
                         {"prompt_tokens_details", {{"cached_tokens", used.cached_tokens}}}};
    envelope["timings"] = {{"cache_n", used.cached_tokens},
                           {"prompt_n", used.read_tokens},
                           {"prompt_ms", 1000 * used.prompt_seconds},
                           {"prompt_per_second", used.prompt_speed()},
                           {"predicted_n", used.generated_tokens},
                           {"predicted_ms", 1000 * used.decode_seconds},
                           {"predicted_per_second", used.decode_speed()}};
    return envelope;
}

void Completion::on_prompt_progress() {
    const Usage& now = usage();
    if (now.read_tokens == 0) {
        since_logged_ = {};
    } else if (since_logged_.seconds() > progress_log_seconds && now.unread_tokens() > 0) {
        note(fmt::format("{:.8} has read {}", id_, describe_progress(now)));
        since_logged_ = {};
    }
}

void Completion::on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) {
    first_output_seconds_ = first_output_seconds_.value_or(age_.seconds());
    std::span<const TokenLogprobs> unsent = logprobs ? std::span(&*logprobs, 1) : std::span<const TokenLogprobs>();
    if (!delivery_.is_streamed) {
        answer_.add(parts);
        logprobs_.insert(logprobs_.end(), unsent.begin(), unsent.end());
        return;
    }
    std::string events;
    const auto add_event = [&](Json delta) {
        events += event_of(json_text(envelope_of(choice_of(std::move(delta), std::exchange(unsent, {}), nullptr))));
    };
    for (const AnswerPart& part : parts) {
        if (part.kind != Kind::reasoning || delivery_.shows_reasoning) {
            add_event(delta_of(part));
        }
    }
    // A long call is held back until it ends. Clients that time the gaps between events must not give up on it.
    if (!unsent.empty() || (events.empty() && since_event_.seconds() > longest_gap_seconds)) {
        add_event(Json::object());
    }
    if (!events.empty()) {
        exchange_->send(std::move(events));
        since_event_ = {};
    }
}

void Completion::fail(int status, std::string_view message) {
    const HttpResponse response = Refusal(status, std::string(message)).response();
    exchange_->finish(delivery_.is_streamed ? HttpResponse{200, event_of(response.body)} : response);
}

void Completion::on_end(Reason reason, std::string_view error) {
    const char* name = name_of(reason);
    metrics_.count_request(name, usage(), first_output_seconds_);
    note(fmt::format("{:.8} {}{}{}. {}", id_, name, error.empty() ? "" : ": ", error, describe_speeds(usage())));
    if (reason == Reason::failed) {
        fail(500, error);
    } else if (reason == Reason::cancelled) {
        fail(503, "the server is shutting down");  // Or else the client has gone, and will not read this.
    } else if (delivery_.is_streamed) {
        const std::string last = event_of(json_text(envelope_of(choice_of(Json::object(), {}, name))));
        const std::string used = event_of(json_text(with_usage(envelope_of(Json::array()))));
        exchange_->finish({200, last + (delivery_.streams_usage ? used : "") + event_of("[DONE]")});
    } else {
        exchange_->finish({200, json_text(with_usage(envelope_of(choice_of(whole_message(), logprobs_, name))))});
    }
}

}  // namespace moe::program::server
