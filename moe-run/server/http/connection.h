#pragma once

#include <atomic>
#include <functional>
#include <utility>  // Boost 1.74's Asio uses it without including it.

// clang-format off
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
// clang-format on

#include "moe-run/server/http/http.h"

namespace moe::program::server {

using Socket = boost::asio::ip::tcp::socket;

/// What the connections of one server share. One thread runs them all.
struct Site {
    HttpOptions options;
    HttpHandler& handler;
    bool is_on_loopback = false;
    /// Runs work on a thread of that lane.
    std::function<void(size_t lane, std::function<void()>)> offload = {};

    int connections = 0;
    std::array<size_t, lanes.size()> held_body_bytes = {};
    std::atomic<int> responses_owed = 0;
};

/// The connection lives for as long as anything waits on it.
void open_connection(Socket socket, Site& site);

}  // namespace moe::program::server
