#include "moe-run/server/protocols/refusal.h"

#include "libmoe/serving/hosted_model.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {

Refusal Refusal::of_current_exception() try { throw; } catch (const Refusal& refusal) {
    return refusal;
} catch (const BadField& error) {
    return {400, with_flags(error.what()), error.code(), error.path()};
} catch (const Unavailable& error) {
    const bool is_full = error.reason() == Unavailable::Reason::queue_is_full;
    return {is_full ? 429 : 503, error.what(), is_full ? "queue_full" : nullptr};
} catch (const Error& error) {
    return {error.kind() == Error::Kind::bad_input ? 400 : 500, with_flags(error.what())};
} catch (const std::exception& error) {
    return {500, error.what()};
}

Json Refusal::body(ErrorShape shape) const {
    if (shape == ErrorShape::ollama) {
        return {{"error", what()}};
    }
    const char* type = status_ >= 500   ? "server_error"
                       : status_ == 429 ? "rate_limit_error"
                       : status_ == 401 ? "authentication_error"
                                        : "invalid_request_error";
    if (shape == ErrorShape::openai) {
        return {{"error",
                 {{"message", what()},
                  {"type", type},
                  {"param", field_.empty() ? Json() : Json(field_)},
                  {"code", code_ == nullptr ? Json() : Json(code_)}}}};
    }
    type = status_ == 503   ? "overloaded_error"
           : status_ >= 500 ? "api_error"
           : status_ == 403 ? "permission_error"
           : status_ == 404 ? "not_found_error"
           : status_ == 413 ? "request_too_large"
                            : type;
    // Agents look for Anthropic's own words, and then compact their history.
    const bool is_too_long = code_ != nullptr && std::string_view(code_) == "context_length_exceeded";
    const std::string message = std::string(is_too_long ? "prompt is too long: " : "") + what();
    return {{"type", "error"}, {"error", {{"type", type}, {"message", message}}}};
}

HttpResponse Refusal::response(ErrorShape shape) const {
    HttpResponse result = {status_, json_text(body(shape))};
    if (status_ == 429 || status_ == 503) {
        result.headers.emplace_back("Retry-After", "5");
    } else if (status_ == 401) {
        result.headers.emplace_back("WWW-Authenticate", "Bearer");
    }
    return result;
}

}  // namespace moe::program::server
