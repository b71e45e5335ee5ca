#include "moe-run/server/protocols/ollama.h"

#include <fmt/chrono.h>

#include <charconv>
#include <cmath>

#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {
namespace {

std::string time_text(int64_t seconds_since_1970) {
    return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(static_cast<time_t>(seconds_since_1970)));
}

/// What chat and generate share. The options have the names of llama.cpp's fields.
Json common_fields(const Field& body) {
    const Field options = body["options"];
    Json request = members_of(
        options, {"temperature", "top_k", "top_p", "min_p", "seed", "stop", "repeat_penalty", "repeat_last_n",
                  "presence_penalty", "frequency_penalty", "typical_p", "tfs_z", "mirostat"});
    if (const Json& limit = options["num_predict"].json(); !limit.is_null()) {
        request["num_predict"] = limit == -2 ? Json(-1) : limit;  // which means until the context is full
    }
    request.update(members_of(body, {"format", "think", "tools", "logprobs", "top_logprobs", "cache_salt"}));
    request["stream"] = body["stream"].boolean(true);
    return request;
}

Json translate_chat(const Field& body) {
    Json request = common_fields(body);
    body["messages"].for_each([&](const Field& source) {
        refuse_if_set(source["images"], "the model reads only text");
        Json message = members_of(source, {"role", "tool_calls", "tool_call_id"});
        message["content"] = source["content"].string("");
        message["reasoning_content"] = source["thinking"].string("");
        message["name"] = source["tool_name"].json();
        request["messages"].push_back(std::move(message));
    });
    return request;
}

Json translate_generate(const Field& body) {
    refuse_if_set(body["images"], "the model reads only text");
    refuse_if_set(body["suffix"], "the model only continues a text");
    refuse_if_set(body["template"], "write the whole prompt yourself, and set raw");
    refuse_if_set(body["context"], "use /api/chat for a conversation");
    Json request = common_fields(body);
    if (body["raw"].boolean(false)) {
        request["prompt"] = body["prompt"].string();
        request["logprobs"] =
            body["logprobs"].boolean(false) ? Json(body["top_logprobs"].integer(0, INT_MAX, 0)) : Json();
        return request;
    }
    if (const std::string system = body["system"].string(""); !system.empty()) {
        request["messages"].push_back({{"role", "system"}, {"content", system}});
    }
    request["messages"].push_back({{"role", "user"}, {"content", body["prompt"].string()}});
    return request;
}

Json ollama_line(const std::string& model, bool is_chat, const Answer& answer, const Json& calls) {
    Json line = {{"model", model}, {"created_at", time_text(std::time(nullptr))}};
    Json& message = is_chat ? line["message"] = {{"role", "assistant"}} : line;
    message[is_chat ? "content" : "response"] = answer.content;
    if (!answer.reasoning.empty()) {
        message["thinking"] = answer.reasoning;
    }
    if (!calls.empty()) {
        message["tool_calls"] = calls;
    }
    line["done"] = false;
    return line;
}

class OllamaWriter final : public AnswerWriter {
public:
    OllamaWriter(Context context, bool is_chat) : AnswerWriter(std::move(context)), is_chat_(is_chat) {}

    /// Clients parse every line, even an empty one.
    Filler stream_filler() const override { return {"application/x-ndjson", " "}; }

    std::string add(int choice, const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) override {
        unsent_.add(parts);
        if (logprobs) {
            logprobs_.push_back(logprobs_json(*logprobs, context().tokenizer));
        }
        return delivery().is_streamed && !parts.empty() ? pulse(choice) : "";
    }

    std::string pulse(int /*choice*/) override { return json_line(take_line()) + "\n"; }

    std::string ending(const std::vector<Outcome>& outcomes) override {
        const auto nanoseconds = [](double seconds) { return std::llround(1e9 * seconds); };
        const Generation::Usage& usage = outcomes.front().usage;
        // Clients divide the count by the duration, and the first token was not timed.
        const auto duration = [&](int tokens, double speed) { return nanoseconds(speed > 0 ? tokens / speed : 0); };
        Json line = take_line();
        line.update({{"done", true},
                     {"done_reason", outcomes.front().was_cut_short() ? "length" : "stop"},
                     {"total_duration", nanoseconds(outcomes.front().seconds)},
                     {"load_duration", 0},
                     {"prompt_eval_count", usage.prompt_tokens},
                     {"prompt_eval_duration", nanoseconds(usage.prompt_seconds)},
                     {"eval_count", usage.generated_tokens},
                     {"eval_duration", duration(usage.generated_tokens, usage.decode_speed())}});
        return json_line(line) + "\n";
    }

    std::string failure(const Refusal& refusal) override { return json_line(refusal.body(ErrorShape::ollama)) + "\n"; }

private:
    Json take_line() {
        Json calls = Json::array();
        for (const Answer::Call& call : unsent_.calls) {
            calls.push_back(tool_call(fmt::format("call_{}{}", id(), calls_), call.name,
                                      parse_json(call.arguments, "the arguments of a call")));
            calls.back()["function"]["index"] = calls_++;
        }
        Json line = ollama_line(context().model, is_chat_, std::exchange(unsent_, {}), calls);
        if (!logprobs_.empty()) {
            line["logprobs"] = std::exchange(logprobs_, Json::array());
        }
        return line;
    }

    bool is_chat_;
    Answer unsent_;
    Json logprobs_ = Json::array();
    int calls_ = 0;
};

template <bool IsChat>
std::unique_ptr<AnswerWriter> make_ollama_writer(AnswerWriter::Context context, const Json& /*request*/) {
    return std::make_unique<OllamaWriter>(std::move(context), IsChat);
}

/// Such as "1h30m", as Go writes it.
std::optional<double> seconds_of(std::string_view text) {
    constexpr std::pair<std::string_view, double> units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"", 1}};
    double seconds = 0;
    do {
        double count = 0;
        const auto [end, error] = std::from_chars(text.begin(), text.end(), count, std::chars_format::fixed);
        if (error != std::errc() || std::isnan(count)) {
            return std::nullopt;
        }
        text.remove_prefix(end - text.begin());
        const auto* unit = std::ranges::find_if(units, [&](const auto& each) { return text.starts_with(each.first); });
        text.remove_prefix(unit->first.size());
        seconds += count * unit->second;
    } while (!text.empty());
    return seconds;
}

Json details_of(const ModelCard& card) {
    const auto count = static_cast<double>(card.parameters);
    return {
        {"parent_model", ""},
        {"format", "gguf"},
        {"family", card.architecture},
        {"families", Json::array({card.architecture})},
        {"parameter_size", count >= 1e9 ? fmt::format("{:.1f}B", count / 1e9) : fmt::format("{:.0f}M", count / 1e6)},
        {"quantization_level", card.quantisation}};
}

Json listing_of(const std::string& name, const ModelCard& card) {
    return {{"name", name},
            {"model", name},
            {"modified_at", time_text(card.modified)},
            {"size", card.size_bytes},
            {"digest", fmt::format("{0:016x}{0:016x}{0:016x}{0:016x}", card.fingerprint)},
            {"details", details_of(card)}};
}

}  // namespace

const Protocol ollama_chat = {translate_chat, make_ollama_writer<true>, ErrorShape::ollama};
const Protocol ollama_generate = {translate_generate, make_ollama_writer<false>, ErrorShape::ollama};

std::optional<double> keep_alive_of(const Field& request) {
    const Field field = request["keep_alive"];
    if (field.is_null()) {
        return std::nullopt;
    }
    const std::optional<double> seconds = field.is_string() ? seconds_of(field.string()) : field.real();
    field.expect(seconds.has_value(), "a number of seconds, or a time such as 10m");
    return seconds < 0.0 ? INFINITY : seconds;
}

bool asks_nothing(const Field& request) {
    return request["messages"].json().empty() && request["prompt"].string("").empty();
}

Json ollama_loaded(const Field& request, const std::string& model, bool is_chat) {
    Json line = ollama_line(model, is_chat, {}, {});
    line.update({{"done", true}, {"done_reason", keep_alive_of(request) == 0.0 ? "unload" : "load"}});
    return line;
}

Json ollama_tags(const Catalog& catalog) {
    Json models = Json::array();
    for (const std::string& name : catalog.names()) {
        models.push_back(listing_of(name, catalog.card(name)));
    }
    return {{"models", std::move(models)}};
}

Json ollama_show(const Catalog& catalog, const std::string& model) {
    const ModelCard card = catalog.card(model);
    Json capabilities = card.embeds ? Json::array({"embedding"}) : Json::array({"completion", "tools"});
    if (card.reasons && !card.embeds) {
        capabilities.push_back("thinking");
    }
    return {{"modelfile", ""},
            {"parameters", ""},
            {"template", card.chat_template},
            {"details", details_of(card)},
            {"model_info",
             {{"general.architecture", card.architecture},
              {"general.parameter_count", card.parameters},
              {card.architecture + ".context_length", card.context},
              {card.architecture + ".embedding_length", card.hidden}}},
            {"capabilities", std::move(capabilities)},
            {"modified_at", time_text(card.modified)}};
}

Json ollama_ps(const Catalog& catalog, const ModelPool& pool) {
    constexpr double century_seconds = 3.2e9;
    Json models = Json::array();
    for (const auto& [model, seconds_left] : pool.loaded()) {
        const Plan& plan = model->plan();
        Json& entry = models.emplace_back(listing_of(model->served().name, catalog.card(model->served().name)));
        entry.update(
            {{"size", plan.vram_bytes() + plan.ram.contents.total()},
             {"size_vram", plan.vram_bytes()},
             {"context_length", plan.limits.context},
             {"expires_at", time_text(std::time(nullptr) + std::llround(std::min(seconds_left, century_seconds)))}});
    }
    return {{"models", std::move(models)}};
}

}  // namespace moe::program::server
