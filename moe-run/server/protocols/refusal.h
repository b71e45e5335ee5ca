#pragma once

#include <stdexcept>

#include "libmoe/json/json.h"
#include "moe-run/server/http/http.h"

namespace moe::program::server {

/// An error in the shape of OpenAI's. Bad input that is thrown as an `Error` becomes one with status 400.
class Refusal : public std::runtime_error {
public:
    Refusal(int status, const std::string& message, const char* code = nullptr, const std::string& field = {})
        : std::runtime_error(message), status_(status), code_(code), field_(field) {}

    HttpResponse response() const {
        const char* type = status_ >= 500   ? "server_error"
                           : status_ == 429 ? "rate_limit_error"
                           : status_ == 401 ? "authentication_error"
                                            : "invalid_request_error";
        const Json error = {{"message", what()},
                            {"type", type},
                            {"param", field_.empty() ? Json() : Json(field_)},
                            {"code", code_ == nullptr ? Json() : Json(code_)}};
        HttpResponse result = {status_, json_text({{"error", error}})};
        if (status_ == 429 || status_ == 503) {
            result.headers.emplace_back("Retry-After", "5");
        } else if (status_ == 401) {
            result.headers.emplace_back("WWW-Authenticate", "Bearer");
        }
        return result;
    }

private:
    int status_;
    const char* code_;
    std::string field_;
};

}  // namespace moe::program::server
