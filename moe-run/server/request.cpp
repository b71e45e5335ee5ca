#include "moe-run/server/request.h"

#include <charconv>

#include "libmoe/core/error.h"
#include "moe-run/server/refusal.h"

namespace moe::program::server {
namespace {

constexpr size_t most_stops = 64;
constexpr size_t longest_stop = 256;
constexpr int most_logprobs = 20;

class Fields {
public:
    explicit Fields(const Json& object) : object_(object) {}

    const Json& operator[](const char* name) const { return member_of(object_, name); }

    void expect(const char* name, bool holds, std::string_view expected) const {
        if (!holds) {
            throw Refusal(400, fmt::format("{} is {}; expected {}", name, describe_json((*this)[name]), expected),
                          nullptr, name);
        }
    }

    /// Null passes too.
    const Json& of_type(const char* name, Json::value_t type) const {
        const Json& value = (*this)[name];
        expect(name, value.is_null() || value.type() == type, fmt::format("a JSON {}", Json(type).type_name()));
        return value;
    }

    bool flag(const char* name, bool otherwise) const {
        return of_type(name, Json::value_t::boolean).is_null() ? otherwise : (*this)[name].get<bool>();
    }

    void read(const char* name, float& target, float least, float most) const {
        if (const Json& value = (*this)[name]; !value.is_null()) {
            expect(name, value.is_number() && value >= least && value <= most,
                   fmt::format("a number from {} to {}", least, most));
            target = value.get<float>();
        }
    }

    /// A number too large for an int means the same as the largest.
    void read(const char* name, int& target, int least, int most = INT_MAX) const {
        if (const Json& value = (*this)[name]; !value.is_null()) {
            const double number = value.is_number() ? std::min<double>(value.get<double>(), INT_MAX) : NAN;
            expect(name, number >= least && number <= most && number == std::trunc(number),
                   fmt::format("a whole number from {}{}", least, most == INT_MAX ? "" : fmt::format(" to {}", most)));
            target = static_cast<int>(number);
        }
    }

private:
    const Json& object_;
};

/// To ignore any of these would give the client something else than it asked for.
void refuse_what_is_not_built(const Fields& fields) {
    const auto refuse_unless = [](bool is_harmless, const char* name, std::string_view reason) {
        if (!is_harmless) {
            throw Refusal(400, fmt::format("{} is not supported{}", name, reason), "unsupported_parameter", name);
        }
    };
    const auto is_off = [&](const char* name) {
        return fields[name].empty() || fields[name] == "" || fields[name] == false;
    };
    const Json& format = fields.of_type("response_format", Json::value_t::object);
    refuse_unless(format.empty() || member_of(format, "type") == "text", "response_format",
                  " but for {\"type\": \"text\"}: the output cannot be held to JSON or a schema");
    for (const char* name : {"grammar", "json_schema", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
                             "structured_outputs"}) {
        refuse_unless(is_off(name), name, ": the output cannot be held to a grammar or a schema");
    }
    for (const char* name : {"n", "best_of"}) {
        refuse_unless(fields[name].is_null() || fields[name] == 1, name, " but for 1; send a request for each choice");
    }
    refuse_unless(is_off("functions"), "functions", "; use tools");
    for (const char* name : {"echo", "suffix", "audio", "lora", "continue_final_message"}) {
        refuse_unless(is_off(name), name, "");
    }
}

void read_sampling(const Fields& fields, SamplerOptions& sampling) {
    fields.read("temperature", sampling.temperature, 0, 100);
    fields.read("top_p", sampling.top_p, 0, 1);
    fields.read("min_p", sampling.min_p, 0, 1);
    fields.read("top_k", sampling.top_k, -1);
    sampling.top_k = std::max(sampling.top_k, 0);
    fields.read("presence_penalty", sampling.presence_penalty, -2, 2);
    fields.read("frequency_penalty", sampling.frequency_penalty, -2, 2);
    for (const char* name : {"repeat_penalty", "repetition_penalty"}) {
        fields.read(name, sampling.repeat_penalty, 0.001F, 100);
    }
    fields.read("repeat_last_n", sampling.repeat_last_n, -1);
    if (const Json& seed = fields["seed"]; !seed.is_null()) {
        fields.expect("seed", seed.is_number_integer(), "a whole number");
        const bool wants_any = !seed.is_number_unsigned() && seed == -1;
        sampling.seed = wants_any ? std::random_device()() : seed.get<uint64_t>();
    }
}

void read_stops(const Fields& fields, std::vector<std::string>& stops) {
    const Json& given = fields["stop"];
    const auto fits = [](const Json& stop) {
        return stop.is_string() && stop.get_ref<const std::string&>().size() <= longest_stop;
    };
    fields.expect("stop",
                  !given.is_object() && given.size() <= most_stops && std::all_of(given.begin(), given.end(), fits),
                  fmt::format("a string of up to {} bytes, or an array of up to {}", longest_stop, most_stops));
    stops.insert(stops.end(), given.begin(), given.end());
}

void read_biases(const Fields& fields, std::vector<std::pair<Token, float>>& biases) {
    for (const auto& item : fields.of_type("logit_bias", Json::value_t::object).items()) {
        const std::string& key = item.key();
        const Json& bias = item.value();
        Token token = 0;
        const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
        if (error != std::errc() || end != key.data() + key.size() || !bias.is_number() || bias < -100 || bias > 100) {
            throw Refusal(400,
                          fmt::format("logit_bias has {}: {}; expected a token's number, and a bias from -100 to 100",
                                      describe_json(key), describe_json(bias)),
                          nullptr, "logit_bias");
        }
        biases.emplace_back(token, bias.get<float>());
    }
}

std::optional<int> read_logprobs(const Fields& fields, bool is_chat) {
    int count = 0;
    if (is_chat) {
        fields.read("top_logprobs", count, 0, most_logprobs);
        return fields.flag("logprobs", count > 0) ? std::optional(count) : std::nullopt;
    }
    if (fields["logprobs"].is_null() || fields["logprobs"] == false) {
        return std::nullopt;
    }
    fields.read("logprobs", count, 0, most_logprobs);
    return count;
}

GenerationOptions read_options(const Fields& fields, bool is_chat, GenerationOptions options) {
    read_sampling(fields, options.sampling);
    for (const char* name : {"n_predict", "max_tokens", "max_completion_tokens"}) {
        fields.read(name, options.max_tokens, -1);
    }
    options.ignore_end = fields.flag("ignore_eos", options.ignore_end);
    if (options.ignore_end) {
        options.stops.clear();  // Those of the model's file mark its end too.
    }
    read_stops(fields, options.stops);
    read_biases(fields, options.biases);
    options.logprobs = read_logprobs(fields, is_chat);
    options.single_call = !fields.flag("parallel_tool_calls", true);
    return options;
}

Refusal too_long(std::string_view count, const char* field, int context) {
    return {
        400,
        fmt::format("the prompt has {} tokens, and the maximum context length is {} tokens; shorten it, or start the "
                    "server with a larger -c",
                    count, context),
        "context_length_exceeded", field};
}

void read_tools(const Fields& fields, ChatRequest& chat) {
    const Json& choice = fields["tool_choice"];
    const Json& name = member_of(member_of(choice, "function"), "name");
    fields.expect("tool_choice",
                  choice.is_null() || choice == "auto" || choice == "none" || choice == "required" || name.is_string(),
                  "none, auto, required, or an object that names a function");
    if (choice != "none") {
        chat.tools = fields["tools"];
    }
    if (name.is_string() || choice == "required") {
        chat.forced_tool = name.is_string() ? name.get<std::string>() : "";
    }
}

Prompt read_chat(const Fields& fields, const ServedModel& model) {
    const Json& messages = fields["messages"];
    fields.expect("messages", messages.is_array() && !messages.empty(), "an array of at least one message");
    ChatRequest chat = model.assistant.new_chat();
    if (const Json& role = member_of(messages[0], "role"); role == "system" || role == "developer") {
        chat.messages.clear();
    }
    chat.messages.insert(chat.messages.end(), messages.begin(), messages.end());
    read_tools(fields, chat);
    if (const Json& effort = fields.of_type("reasoning_effort", Json::value_t::string); effort == "none") {
        chat.variables["enable_thinking"] = false;
    } else if (!effort.is_null()) {
        chat.variables["reasoning_effort"] = effort;
    }
    if (const Json& variables = fields.of_type("chat_template_kwargs", Json::value_t::object); !variables.is_null()) {
        chat.variables.update(variables);
    }
    std::optional<Prompt> prompt = model.assistant.format().prompt_for(chat, model.context);
    if (!prompt) {
        throw too_long("far too many", "messages", model.context);
    }
    return std::move(*prompt);
}

Prompt read_plain_prompt(const Fields& fields, const ServedModel& model) {
    const Json& given = fields["prompt"];
    const bool is_batch_of_one = given.is_array() && given.size() == 1 && !given[0].is_number();
    const Json& prompt = is_batch_of_one ? given[0] : given;
    if (prompt.is_string()) {
        const auto& text = prompt.get_ref<const std::string&>();
        if (model.assistant.tokenizer().fewest_tokens(text) > static_cast<size_t>(model.context)) {
            throw too_long("far too many", "prompt", model.context);
        }
        return model.assistant.plain_prompt(text);
    }
    const auto is_token = [&](const Json& token) {
        return token.is_number_unsigned() && token.get<uint64_t>() < static_cast<uint64_t>(model.vocabulary);
    };
    fields.expect("prompt", prompt.is_array() && std::all_of(prompt.begin(), prompt.end(), is_token),
                  fmt::format("one prompt: a string, or an array of tokens from 0 to {}", model.vocabulary - 1));
    return {prompt.get<std::vector<Token>>()};
}

}  // namespace

CompletionRequest read_request(std::string_view body, bool is_chat, const ServedModel& model, size_t /*client*/) {
    const Json root = parse_json(body, "the request's body");
    if (!root.is_object()) {
        throw bad_input("the request's body is a JSON {}; expected an object", root.type_name());
    }
    const Fields fields(root);
    fields.of_type("model", Json::value_t::string);
    refuse_what_is_not_built(fields);
    GenerationOptions options = read_options(fields, is_chat, model.assistant.generation_options());
    const Delivery delivery = {
        is_chat, fields.flag("stream", false),
        Fields(fields.of_type("stream_options", Json::value_t::object)).flag("include_usage", false),
        options.logprobs.has_value()};
    Prompt prompt = is_chat ? read_chat(fields, model) : read_plain_prompt(fields, model);
    if (std::ssize(prompt.tokens) > model.context) {
        throw too_long(std::to_string(prompt.tokens.size()), is_chat ? "messages" : "prompt", model.context);
    }
    check_prompt(prompt.tokens, model.context, model.vocabulary);
    return {std::move(prompt), std::move(options), delivery};
}

}  // namespace moe::program::server
