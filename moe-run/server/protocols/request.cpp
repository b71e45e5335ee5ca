#include "moe-run/server/protocols/request.h"

#include <charconv>

#include "core/error.h"
#include "libmoe/text/model_defaults.h"
#include "moe-run/server/protocols/fields.h"

namespace moe::program::server {
namespace {

constexpr size_t max_stops = 64;
constexpr size_t longest_stop = 256;
constexpr size_t max_stop_tokens = 1024;
constexpr size_t longest_salt = 1024;
constexpr int max_logprobs = 20;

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
                  !given.is_object() && given.size() <= max_stops && std::all_of(given.begin(), given.end(), fits),
                  fmt::format("a string of up to {} bytes, or an array of up to {}", longest_stop, max_stops));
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
        fields.read("top_logprobs", count, 0, max_logprobs);
        return fields.flag("logprobs", count > 0) ? std::optional(count) : std::nullopt;
    }
    if (fields["logprobs"].is_null() || fields["logprobs"] == false) {
        return std::nullopt;
    }
    fields.read("logprobs", count, 0, max_logprobs);
    return count;
}

/// Nothing unless the list holds only tokens.
std::optional<std::vector<Token>> tokens_in(const Json& list, int vocabulary) {
    const auto is_token = [&](const Json& token) {
        return token.is_number_unsigned() && token.get<uint64_t>() < static_cast<uint64_t>(vocabulary);
    };
    const bool holds_tokens = list.is_array() && std::all_of(list.begin(), list.end(), is_token);
    return holds_tokens ? std::optional(list.get<std::vector<Token>>()) : std::nullopt;
}

std::vector<Token> read_tokens(const Fields& fields, const char* name, int vocabulary, size_t most) {
    const std::optional<std::vector<Token>> tokens = tokens_in(fields[name], vocabulary);
    fields.expect(name, fields[name].is_null() || (tokens && tokens->size() <= most),
                  fmt::format("an array of up to {} tokens from 0 to {}", most, vocabulary - 1));
    return tokens.value_or(std::vector<Token>());
}

void read_cache_use(const Fields& fields, size_t client, GenerationOptions& options) {
    const Json& given = fields.of_type("cache_salt", Json::value_t::string);
    const std::string salt = given.is_null() ? "" : given.get<std::string>();
    fields.expect("cache_salt", salt.size() <= longest_salt, fmt::format("at most {} bytes", longest_salt));
    options.cache_owner = fmt::format("{}:{}", client, salt);
    options.reuses_prefix = options.reuses_prefix && fields.flag("cache_prompt", true);
}

GenerationOptions read_options(const Fields& fields, bool is_chat, const ServedModel& model) {
    GenerationOptions options = model.assistant.generation_options();
    read_sampling(fields, options.sampling);
    for (const char* name :
         {"n_predict", "num_predict", "max_new_tokens", "max_output_tokens", "max_tokens", "max_completion_tokens"}) {
        fields.read(name, options.max_tokens, -1);
    }
    for (const char* name : {"min_new_tokens", "min_tokens"}) {
        fields.read(name, options.min_tokens, 0);
    }
    options.stop_tokens = read_tokens(fields, "stop_token_ids", model.vocabulary, max_stop_tokens);
    options.allowed_tokens = read_tokens(fields, "allowed_token_ids", model.vocabulary, model.vocabulary);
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

Refusal too_long(const char* field, int context) {
    return {
        400,
        fmt::format("the prompt has more than {0} tokens, and the maximum context length is {0} tokens; shorten it, "
                    "or start the server with a larger -c",
                    context),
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

/// Clients have several ways to turn reasoning on or off, or to give it a level.
void read_reasoning(const Fields& fields, ChatRequest& chat) {
    const Fields reasoning(fields.of_type("reasoning", Json::value_t::object));
    const Json& budget =
        fields["thinking"].is_object() ? member_of(fields["thinking"], "budget_tokens") : reasoning["max_tokens"];
    if (!budget.is_null()) {
        throw Refusal(400, "a budget of tokens for reasoning is not supported; use reasoning_effort or max_tokens",
                      "unsupported_parameter", fields["thinking"].is_object() ? "thinking" : "reasoning");
    }
    std::optional<bool> is_on;
    std::optional<std::string> effort;
    for (const Json& value :
         {fields["think"], fields["thinking"], member_of(fields["thinking"], "type"), fields["enable_thinking"],
          reasoning["enabled"], reasoning["effort"], fields["reasoning_effort"]}) {
        if (value.is_boolean() || value == "enabled" || value == "disabled") {
            is_on = value == true || value == "enabled";
        } else if (value.is_string() && std::ranges::count(effort_levels, value.get<std::string>()) > 0) {
            effort = value;
        } else if (!value.is_null() && !value.is_object() && value != "" && value != "auto" && value != "default" &&
                   value != "adaptive") {
            throw Refusal(400,
                          fmt::format("the effort of reasoning is {}; expected one of {}", describe_json(value),
                                      fmt::join(effort_levels, ", ")),
                          nullptr, "reasoning_effort");
        }
    }
    if (effort || is_on == false) {  // The request overrides the flags, however they put it.
        chat.effort = is_on == false ? "none" : *effort;
        chat.variables.erase("enable_thinking");
        chat.variables.erase("reasoning_effort");
    } else if (is_on) {
        chat.effort = chat.effort == "none" ? std::nullopt : chat.effort;
        chat.variables["enable_thinking"] = true;
    }
}

ChatRequest::Opening read_opening(const Fields& fields, const Json& last_message) {
    const bool may_continue =
        member_of(last_message, "role") == "assistant" && member_of(last_message, "tool_calls").empty();
    const bool asks_to_continue = fields.flag("continue_final_message", false);
    const bool asks_for_turn = fields.flag("add_generation_prompt", false);
    fields.expect("continue_final_message", !asks_to_continue || (may_continue && !asks_for_turn),
                  "false with add_generation_prompt, or unless the last message is the assistant's and has no calls");
    if (!fields.flag("add_generation_prompt", true)) {
        return ChatRequest::Opening::none;
    }
    return asks_for_turn || !fields.flag("continue_final_message", true) ? ChatRequest::Opening::new_turn
                                                                         : ChatRequest::Opening::usual;
}

/// The request's system message replaces the model's, and the model's other opening messages come after it.
Json after_opening_messages(Json messages, const Json& opening) {
    const auto is_system = [](const Json& message) {
        return member_of(message, "role") == "system" || member_of(message, "role") == "developer";
    };
    const auto first_turn = std::find_if_not(messages.begin(), messages.end(), is_system);
    const bool has_system = first_turn != messages.begin();
    messages.insert(first_turn,
                    has_system ? std::find_if_not(opening.begin(), opening.end(), is_system) : opening.begin(),
                    opening.end());
    return messages;
}

std::optional<Prompt> read_chat(const Fields& fields, Json messages, const ServedModel& model) {
    ChatRequest chat = model.assistant.new_chat();
    chat.opening = read_opening(fields, messages.back());
    chat.messages = after_opening_messages(std::move(messages), chat.messages);
    read_tools(fields, chat);
    read_reasoning(fields, chat);
    if (const Json& variables = fields.of_type("chat_template_kwargs", Json::value_t::object); !variables.is_null()) {
        chat.variables.update(variables);
    }
    return model.assistant.format().prompt_for(chat, model.context);
}

std::optional<Prompt> read_plain_prompt(const Fields& fields, const ServedModel& model) {
    const Json& given = fields["prompt"];
    const bool is_batch_of_one = given.is_array() && given.size() == 1 && !given[0].is_number();
    const Json& prompt = is_batch_of_one ? given[0] : given;
    if (!prompt.is_string()) {
        std::optional<std::vector<Token>> tokens = tokens_in(prompt, model.vocabulary);
        fields.expect("prompt", tokens.has_value(),
                      fmt::format("one prompt: a string, or an array of tokens from 0 to {}", model.vocabulary - 1));
        return Prompt{tokens.value_or(std::vector<Token>())};
    }
    const Tokenizer& tokenizer = model.assistant.tokenizer();
    std::optional<std::vector<Token>> tokens =
        tokenizer.encode_within(prompt.get_ref<const std::string&>(), true, model.context);
    if (tokens && fields.flag("add_special_tokens", true)) {
        ensure_bos(*tokens, tokenizer);
    }
    return tokens ? std::optional(Prompt{std::move(*tokens)}) : std::nullopt;
}

}  // namespace

CompletionRequest read_request(std::string_view body, bool is_chat, const ServedModel& model, size_t client) {
    Json root = parse_json(body, "the request's body");
    if (!root.is_object()) {
        throw bad_input("the request's body is a JSON {}; expected an object", root.type_name());
    }
    const Fields fields(root);
    fields.of_type("model", Json::value_t::string);
    refuse_unsupported(fields);
    GenerationOptions options = read_options(fields, is_chat, model);
    read_cache_use(fields, client, options);
    const Delivery delivery = {
        .is_chat = is_chat,
        .is_streamed = fields.flag("stream", false),
        .streams_usage = Fields(fields.of_type("stream_options", Json::value_t::object)).flag("include_usage", false),
        .has_logprobs = options.logprobs.has_value(),
        .shows_reasoning =
            fields.flag("include_reasoning", true) && !Fields(fields["reasoning"]).flag("exclude", false)};
    fields.expect("messages", !is_chat || (fields["messages"].is_array() && !fields["messages"].empty()),
                  "an array of at least one message");
    std::optional<Prompt> prompt =
        is_chat ? read_chat(fields, std::move(root["messages"]), model) : read_plain_prompt(fields, model);
    if (!prompt || std::ssize(prompt->tokens) > model.context) {
        throw too_long(is_chat ? "messages" : "prompt", model.context);
    }
    check_prompt(prompt->tokens, model.context, model.vocabulary);
    return {std::move(*prompt), std::move(options), delivery};
}

}  // namespace moe::program::server
