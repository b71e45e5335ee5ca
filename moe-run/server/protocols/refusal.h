#pragma once

#include <stdexcept>

#include "libmoe/json/json.h"
#include "moe-run/server/http/http.h"

namespace moe::program::server {

enum class ErrorShape { openai, anthropic, ollama };

/// An error for a client. `code` is OpenAI's name for it.
class Refusal : public std::runtime_error {
public:
    Refusal(int status, const std::string& message, const char* code = nullptr, const std::string& field = {})
        : std::runtime_error(message), status_(status), code_(code), field_(field) {}

    /// Of the exception in hand. Bad input gets the status 400.
    static Refusal of_current_exception();

    Json body(ErrorShape shape) const;
    HttpResponse response(ErrorShape shape) const;

private:
    int status_;
    const char* code_;
    std::string field_;
};

}  // namespace moe::program::server
