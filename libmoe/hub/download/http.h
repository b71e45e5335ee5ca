#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"

namespace moe::hub {

/// A request failed in a way that may pass.
class NetworkError : public Error {
public:
    explicit NetworkError(const std::string& message, std::chrono::seconds asked_pause = {})
        : Error(Kind::failure, message), asked_pause_(asked_pause) {}

    /// How long the server asked us to stay away, or else 0.
    std::chrono::seconds asked_pause() const { return asked_pause_; }

private:
    std::chrono::seconds asked_pause_;
};

/// The server has had too many requests from this user.
class RateLimited : public NetworkError {
public:
    using NetworkError::NetworkError;
};

/// No connection came about at all.
class Unreachable : public NetworkError {
public:
    using NetworkError::NetworkError;
};

/// Either callback may throw: the transfer stops, and the exception leaves `HttpClient::get`.
struct Request {
    std::string url;
    uint64_t first_byte = 0;  ///< A wish: the server may start at 0 all the same.
    uint64_t end_byte = 0;    ///< Likewise; 0 stands for the end of the resource.
    /// Takes the body of a successful answer piece by piece, with each piece's place in the whole resource.
    std::function<void(uint64_t offset, std::string_view bytes)> receive;
    /// Called at least once a second.
    std::function<void()> tick;
};

struct Response {
    long status = 0;
    std::string next_page;  ///< The URL of the `Link` header's rel="next", if there is one.
    std::chrono::seconds asked_pause{};

    bool ok() const { return status == 200 || status == 206; }
};

/// GET requests over libcurl, which takes its proxy from the environment.
class HttpClient {
public:
    /// `token` goes with requests to the scheme, host and port of `endpoint`, and with no others.
    HttpClient(const std::string& endpoint, std::string token);

    /// Follows redirects. A broken transfer and an overloaded server are a `NetworkError`.
    Response get(const Request& request);

private:
    Response exchange(const Request& request, const std::string& url);

    std::unique_ptr<void, void (*)(void*)> curl_;
    std::string home_origin_;
    std::string token_;
};

/// `path` with everything escaped that may not stand in a URL's path.
std::string escape_path(std::string_view path);

}  // namespace moe::hub
