// HTTP/1.1 on Boost.Beast, which only http.cpp and connection.cpp see, since it is slow to compile.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/units.h"

namespace moe::program::server {

inline constexpr size_t max_header_bytes = 64 * kibibyte;
inline constexpr size_t max_body_bytes = 32 * mebibyte;
inline constexpr size_t max_unsent_bytes = 64 * mebibyte;  ///< of a stream whose client reads too slowly
inline constexpr int max_connections = 4096;

/// Parsing, rendering and tokenizing take time and memory in proportion to a body. So bodies are sorted into lanes by
/// size, each with threads and a budget of its own, and a request never waits for a much larger one.
struct Lane {
    size_t largest_body_bytes;
    size_t threads;
    int niceness;  ///< of those threads; above 0 they give way to the model's
};

inline constexpr std::array<Lane, 4> lanes = {{
    {16 * kibibyte, 4, 0},
    {256 * kibibyte, 2, 0},
    {4 * mebibyte, 2, 0},
    {max_body_bytes, 1, 10},
}};
inline constexpr size_t max_lane_bytes = 256 * mebibyte;  ///< of the bodies that one lane holds

struct HttpRequest {
    std::string method;
    std::string path;  ///< without the query
    std::string query;
    std::string host;
    std::optional<std::string> origin;
    std::string authorization;
    std::string api_key;          ///< from X-Api-Key
    std::string wanted_headers;   ///< what a page asks leave to send, in a preflight request
    bool is_on_loopback = false;  ///< whether the server listens nowhere else
    std::string body;

    /// Of the query, with its escapes undone. Empty if it has none of that name.
    std::string parameter(std::string_view name) const;
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpResponse {
    int status = 200;
    std::string body = {};
    std::string content_type = "application/json";
    HttpHeaders headers = {};
};

class Connection;

/// The way back to the client of one request. Any one thread may use it, and it never blocks.
/// If it is destroyed unfinished, the connection is closed. It must not outlive the server.
class Exchange {
public:
    explicit Exchange(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}
    Exchange(const Exchange&) = delete;
    Exchange& operator=(const Exchange&) = delete;
    ~Exchange();

    /// Tells that the response may take long. From now on a client that leaves is noticed, and `filler` is sent
    /// whenever there has been silence for a heartbeat. HTTP/1.0 cannot show that a response was broken off, so it
    /// gets none before the first `send`.
    void keep_alive(std::string content_type, std::string filler);
    /// A part of the body, after `keep_alive`. The first part or filler settles the status as 200.
    void send(std::string text);
    /// If it is too late for an error's status, its body is sent and the connection is then broken off.
    void finish(HttpResponse response);

    bool is_abandoned() const;

private:
    std::shared_ptr<Connection> connection_;
    bool is_finished_ = false;
};

/// Several threads call it at once.
class HttpHandler {
public:
    virtual ~HttpHandler() = default;

    /// Sees a request before its body is read, and may settle it. It must be quick.
    virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
    virtual void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) = 0;
    /// The request may be empty, if it was refused before its header was read.
    virtual HttpResponse refusal(const HttpRequest& request, int status, std::string_view message) = 0;
    /// For whatever response the request gets.
    virtual HttpHeaders common_headers(const HttpRequest& request) const = 0;
};

struct HttpOptions {
    std::string host;
    int port;  ///< 0 for any that is free
    /// For a request's header, with the wait before it; for its body; and for each write.
    std::chrono::seconds timeout;
    std::chrono::seconds heartbeat;
};

class HttpServer {
public:
    /// Listens at once, on threads of its own. Throws bad input if it cannot have the address.
    HttpServer(const HttpOptions& options, HttpHandler& handler);
    /// Gives the last responses a moment to leave.
    ~HttpServer();

    std::string url() const;
    bool is_on_loopback() const;

private:
    class Listener;
    std::unique_ptr<Listener> listener_;
};

}  // namespace moe::program::server
