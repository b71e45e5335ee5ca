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
};

struct CompletionRequest {
    Prompt prompt;
    GenerationOptions options;
    Delivery delivery;
};

/// The request's fields override `options`. Throws bad input. Fields that it does not know are ignored, and null stands
/// for the default.
CompletionRequest read_request(Json root, bool is_chat, const ServedModel& model, GenerationOptions options);

}  // namespace moe
