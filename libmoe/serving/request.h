// Reads a request in the shape of OpenAI's chat completions or completions, for the server and for the C API.
#pragma once

#include "libmoe/serving/assistant.h"

namespace moe {

struct ServedModel {
    const Assistant& assistant;
    std::string name;
    int context;
    int vocabulary;
};

/// How the client wants its answer.
struct Delivery {
    bool is_chat;
    bool is_streamed = false;
    bool streams_usage = false;
    bool has_logprobs = false;
    bool shows_reasoning = true;
    int choices = 1;  ///< answers to the one prompt, each of which needs a `CompletionRequest` of its own
};

struct CompletionRequest {
    Prompt prompt;
    GenerationOptions options;
    Delivery delivery;
};

/// Only the conversation of a request, with its tools and its wishes for reasoning. It gives nothing for a prompt of
/// more than `max_tokens`.
std::optional<Prompt> read_conversation(Json root, const Assistant& assistant, size_t max_tokens);

/// The request's fields override `options`. Throws bad input. Fields that it does not know are ignored, and null stands
/// for the default.
CompletionRequest read_request(Json root, bool is_chat, const ServedModel& model, GenerationOptions options);

}  // namespace moe
