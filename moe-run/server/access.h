// Who may use the server (docs/access.md).
#pragma once

#include "moe-run/options.h"
#include "moe-run/server/http/http.h"

namespace moe::program::server {

/// It is immutable, so threads may share one.
class Access {
public:
    /// Reads the files of keys. Throws bad input, which never quotes a key.
    explicit Access(const AccessOptions& options);

    size_t key_count() const { return keys_.size(); }

    /// Throws a `Refusal` if a foreign web page may have sent the request.
    void check_sender(const HttpRequest& request) const;

    /// A hash of the request's key, which may be stored, or nothing if the server has none. Throws a `Refusal` for a
    /// wrong key.
    std::string client_of(const HttpRequest& request) const;

    /// The headers that let a welcome page read the response.
    HttpHeaders cors_headers(const HttpRequest& request) const;

private:
    bool allows_origin(const HttpRequest& request) const;
    bool is_private_name(const std::string& authority) const;
    bool allows_name(const std::string& authority) const;
    bool allows_host(const HttpRequest& request) const;

    std::vector<std::string> keys_;
    std::vector<std::string> origins_, hosts_;  ///< that the user has allowed
    std::string own_name_;
};

}  // namespace moe::program::server
