#include "libmoe/serving/request.h"

#include <fmt/format.h>

#include <charconv>

#include "libmoe/serving/unsupported_fields.h"
#include "libmoe/text/model_defaults.h"

namespace moe {
namespace {

constexpr size_t max_stops = 64;
constexpr size_t longest_stop = 256;
constexpr size_t max_stop_tokens = 1024;
constexpr size_t longest_salt = 1024;
constexpr int max_logprobs = 20;
constexpr int max_choices = 16;

/// A number too large for an int means the same as the largest.
int count_in(const Field& field, int least, int fallback) {
    return field.json().is_number() && field.json() > INT_MAX
               ? INT_MAX
               : static_cast<int>(field.integer(least, INT_MAX, fallback));
}

void read_sampling(const Field& body, SamplerOptions& sampling) {
    sampling.temperature = body["temperature"].real(0, 100, sampling.temperature);
    sampling.top_p = body["top_p"].real(0, 1, sampling.top_p);
    sampling.min_p = body["min_p"].real(0, 1, sampling.min_p);
    sampling.top_k = std::max(count_in(body["top_k"], -1, sampling.top_k), 0);
    sampling.presence_penalty = body["presence_penalty"].real(-2, 2, sampling.presence_penalty);
    sampling.frequency_penalty = body["frequency_penalty"].real(-2, 2, sampling.frequency_penalty);
    sampling.repeat_penalty =
        body["repetition_penalty"].or_else(body["repeat_penalty"]).real(0.001F, 100, sampling.repeat_penalty);
    sampling.repeat_last_n = count_in(body["repeat_last_n"], -1, sampling.repeat_last_n);
    if (const Json& seed = member_of(body.json(), "seed"); !seed.is_null()) {
        body["seed"].expect(seed.is_number_integer(), "a whole number");
        const bool wants_any = !seed.is_number_unsigned() && seed == -1;
        sampling.seed = wants_any ? std::random_device()() : seed.get<uint64_t>();
    }
}

void read_stops(const Field& field, std::vector<std::string>& stops) {
    const Json& given = field.json();
    const auto fits = [](const Json& stop) {
        return stop.is_string() && stop.get_ref<const std::string&>().size() <= longest_stop;
    };
    field.expect(!given.is_object() && given.size() <= max_stops && std::all_of(given.begin(), given.end(), fits),
                 fmt::format("a string of up to {} bytes, or an array of up to {}", longest_stop, max_stops));
    stops.insert(stops.end(), given.begin(), given.end());
}

void read_biases(const Field& field, std::vector<std::pair<Token, float>>& biases) {
    if (field.is_null()) {
        return;
    }
    for (const auto& [key, bias] : field.members()) {
        Token token = 0;
        const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
        if (error != std::errc() || end != key.data() + key.size()) {
            throw BadField(field.path(),
                           fmt::format("logit_bias has the key {}; expected a token's number", describe_json(key)));
        }
        biases.emplace_back(token, bias.real(-100, 100, 0));
    }
}

std::optional<int> read_logprobs(const Field& body, bool is_chat) {
    const Field wanted = body["logprobs"];
    if (is_chat) {
        const int64_t count = body["top_logprobs"].integer(0, max_logprobs, 0);
        return wanted.boolean(count > 0) ? std::optional<int>(count) : std::nullopt;
    }
    return wanted.is_null() || wanted.json() == false ? std::nullopt
                                                      : std::optional<int>(wanted.integer(0, max_logprobs));
}

bool holds_tokens(const Json& list, int vocabulary) {
    const auto is_token = [&](const Json& token) {
        return token.is_number_unsigned() && token.get<uint64_t>() < static_cast<uint64_t>(vocabulary);
    };
    return list.is_array() && std::all_of(list.begin(), list.end(), is_token);
}

std::vector<Token> read_tokens(const Field& field, int vocabulary, size_t most) {
    field.expect(field.is_null() || (holds_tokens(field.json(), vocabulary) && field.json().size() <= most),
                 fmt::format("an array of up to {} tokens from 0 to {}", most, vocabulary - 1));
    return {field.json().begin(), field.json().end()};
}

/// Each client has a name of its own for it.
Field reasoning_budget_in(const Field& body) {
    Field budget = body["thinking"].json().is_object() ? body["thinking"]["budget_tokens"] : body["thinking_budget"];
    for (const char* name :
         {"thinking_budget_tokens", "thinking_token_budget", "reasoning_budget", "reasoning_budget_tokens"}) {
        budget = budget.or_else(body[name]);
    }
    return budget.or_else(body["reasoning"]["max_tokens"]);
}

/// In the fields of OpenAI, llama.cpp, Ollama and vLLM.
std::optional<Field> read_schema(const Field& body, const std::optional<Field>& fallback) {
    static const Json any_object = {{"type", "object"}};
    const Field format = body["response_format"];
    const std::string type = format["type"].string(format.json().empty() ? std::optional("") : std::nullopt);
    format["type"].expect(type.empty() || type == "text" || type == "json_object" || type == "json_schema",
                          "text, json_object or json_schema");
    for (const Field& schema : {format["json_schema"]["schema"], format["schema"], body["json_schema"], body["format"],
                                body["guided_json"], body["structured_outputs"]["json"]}) {
        if (!schema.is_null() && schema.json() != "") {
            return schema.json() == "json" ? Field(any_object)
                   : schema.is_string()    ? Field::parse(schema.string(), schema.path())
                                           : schema;
        }
    }
    format["json_schema"]["schema"].expect(type != "json_schema", "a JSON Schema");
    return type == "json_object" ? Field(any_object) : type == "text" ? std::nullopt : fallback;
}

void read_options(const Field& body, bool is_chat, int vocabulary, GenerationOptions& options) {
    read_sampling(body, options.sampling);
    for (const char* name :
         {"n_predict", "num_predict", "max_new_tokens", "max_output_tokens", "max_tokens", "max_completion_tokens"}) {
        options.max_tokens = count_in(body[name], -1, options.max_tokens);
    }
    options.min_tokens = count_in(body["min_tokens"].or_else(body["min_new_tokens"]), 0, 0);
    options.reasoning_budget = count_in(reasoning_budget_in(body), -1, options.reasoning_budget);
    options.stop_tokens = read_tokens(body["stop_token_ids"], vocabulary, max_stop_tokens);
    options.allowed_tokens = read_tokens(body["allowed_token_ids"], vocabulary, vocabulary);
    options.ignore_end = body["ignore_eos"].boolean(options.ignore_end);
    if (options.ignore_end) {
        options.stops.clear();  // Those of the model's file mark its end too.
    }
    read_stops(body["stop"], options.stops);
    read_biases(body["logit_bias"], options.biases);
    options.logprobs = read_logprobs(body, is_chat);
    options.single_call = !body["parallel_tool_calls"].boolean(true);

    const std::string salt = body["cache_salt"].string("");
    body["cache_salt"].expect(salt.size() <= longest_salt, fmt::format("at most {} bytes", longest_salt));
    options.cache_owner += ":" + salt;
    options.reuses_prefix = body["cache_prompt"].boolean(true) && options.reuses_prefix;
}

void read_tools(const Field& body, ChatRequest& chat) {
    const Json& choice = member_of(body.json(), "tool_choice");
    const Json& name = member_of(member_of(choice, "function"), "name");
    body["tool_choice"].expect(
        choice.is_null() || choice == "auto" || choice == "none" || choice == "required" || name.is_string(),
        "none, auto, required, or an object that names a function");
    if (choice != "none") {
        chat.tools = body["tools"].json();
    }
    if (name.is_string() || choice == "required") {
        chat.forced_tool = name.is_string() ? name.get<std::string>() : "";
    }
}

/// Clients have several ways to turn reasoning on or off, or to give it a level.
void read_reasoning(const Field& body, ChatRequest& chat) {
    const Field reasoning = body["reasoning"];
    const bool thinking_has_members = body["thinking"].json().is_object();
    std::optional<bool> is_on;
    std::optional<std::string> effort;
    for (const Field& field :
         {body["think"], thinking_has_members ? body["thinking"]["type"] : body["thinking"], body["enable_thinking"],
          reasoning["enabled"], reasoning["effort"], body["reasoning_effort"]}) {
        const Json& value = field.json();
        if (value.is_boolean() || value == "enabled" || value == "disabled") {
            is_on = value == true || value == "enabled";
        } else if (const std::string level = field.string("");
                   !level.empty() && level != "auto" && level != "default" && level != "adaptive") {
            field.expect(std::ranges::count(effort_levels, level) > 0,
                         fmt::format("one of {}", fmt::join(effort_levels, ", ")));
            effort = level;
        }
    }
    is_on = reasoning_budget_in(body).json() == 0 ? false : is_on;
    if (effort || is_on == false) {  // The request overrides the defaults, however they put it.
        chat.effort = is_on == false ? "none" : effort;
        chat.variables.erase("enable_thinking");
        chat.variables.erase("reasoning_effort");
    } else if (is_on) {
        chat.effort = chat.effort == "none" ? std::nullopt : chat.effort;
        chat.variables["enable_thinking"] = true;
    }
}

ChatRequest::Opening read_opening(const Field& body, const Json& last_message) {
    const Field continues = body["continue_final_message"];
    const Field opens_turn = body["add_generation_prompt"];
    const bool may_continue =
        member_of(last_message, "role") == "assistant" && member_of(last_message, "tool_calls").empty();
    continues.expect(
        !continues.boolean(false) || (may_continue && !opens_turn.boolean(false)),
        "false with add_generation_prompt, or unless the last message is the assistant's and has no calls");
    if (!opens_turn.boolean(true)) {
        return ChatRequest::Opening::none;
    }
    return opens_turn.boolean(false) || !continues.boolean(true) ? ChatRequest::Opening::new_turn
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

std::optional<std::vector<Token>> read_plain_tokens(const Field& body, const ServedModel& model) {
    const Json& given = member_of(body.json(), "prompt");
    const bool is_batch_of_one = given.is_array() && given.size() == 1 && !given[0].is_number();
    const Json& prompt = is_batch_of_one ? given[0] : given;
    if (!prompt.is_string()) {
        body["prompt"].expect(
            holds_tokens(prompt, model.vocabulary),
            fmt::format("one prompt: a string, or an array of tokens from 0 to {}", model.vocabulary - 1));
        return prompt.get<std::vector<Token>>();
    }
    const Tokenizer& tokenizer = model.assistant.tokenizer();
    std::optional<std::vector<Token>> tokens =
        tokenizer.encode_within(prompt.get_ref<const std::string&>(), true, model.context);
    if (tokens && body["add_special_tokens"].boolean(true)) {
        ensure_bos(*tokens, tokenizer);
    }
    return tokens;
}

std::optional<Prompt> read_plain_prompt(const Field& body, const ServedModel& model) {
    std::optional<std::vector<Token>> tokens = read_plain_tokens(body, model);
    if (!tokens) {
        return std::nullopt;
    }
    const std::optional<Field> schema = read_schema(body, model.assistant.new_chat().schema);
    return Prompt{.tokens = std::move(*tokens),
                  .constraint = schema ? constraint_of_text(*schema, model.assistant.tokenizer()) : nullptr};
}

}  // namespace

std::optional<Prompt> read_conversation(Json root, const Assistant& assistant, size_t max_tokens) {
    const Field body(root);
    body["messages"].expect(body["messages"].is_array() && !body["messages"].json().empty(),
                            "an array of at least one message");
    ChatRequest chat = assistant.new_chat();
    chat.opening = read_opening(body, root["messages"].back());
    chat.messages = after_opening_messages(std::move(root["messages"]), chat.messages);
    chat.schema = read_schema(body, chat.schema);
    read_tools(body, chat);
    read_reasoning(body, chat);
    if (const Field variables = body["chat_template_kwargs"]; !variables.is_null()) {
        variables.expect(variables.json().is_object(), "an object");
        chat.variables.update(variables.json());
    }
    return assistant.format().prompt_for(chat, max_tokens);
}

CompletionRequest read_request(Json root, bool is_chat, const ServedModel& model, GenerationOptions options) {
    Field(root, "the request").expect(root.is_object(), "an object");
    const Field body(root);
    body["model"].string("");
    refuse_unsupported(body);
    read_options(body, is_chat, model.vocabulary, options);
    const Delivery delivery = {
        .is_chat = is_chat,
        .is_streamed = body["stream"].boolean(false),
        .streams_usage = body["stream_options"]["include_usage"].boolean(false),
        .has_logprobs = options.logprobs.has_value(),
        .shows_reasoning = body["include_reasoning"].boolean(true) && !body["reasoning"]["exclude"].boolean(false),
        .choices = static_cast<int>(body["n"].or_else(body["n_cmpl"]).integer(1, max_choices, 1))};
    std::optional<Prompt> prompt =
        is_chat ? read_conversation(std::move(root), model.assistant, model.context) : read_plain_prompt(body, model);
    if (!prompt || std::ssize(prompt->tokens) > model.context) {
        throw BadField(is_chat ? "messages" : "prompt",
                       fmt::format("the prompt has more than {0} tokens, and the maximum context length is {0} tokens; "
                                   "shorten it, or load the model with a larger `context`",
                                   model.context),
                       "context_length_exceeded");
    }
    check_prompt(prompt->tokens, model.context, model.vocabulary);
    return {std::move(*prompt), std::move(options), delivery};
}

}  // namespace moe
