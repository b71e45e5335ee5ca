#include "moe-run/server/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "core/error.h"
#include "libmoe/text/jinja/strings.h"
#include "moe-run/files/input.h"
#include "moe-run/server/protocols/refusal.h"
#include "placement/notation.h"

namespace moe::program::server {
namespace {

/// Only what the user has installed has such an origin: desktop apps, editors and a browser's extensions.
constexpr std::array installed_origins = {
    "app://*",      "capacitor://*",     "chrome-extension://*",     "electron://*",
    "file://*",     "moz-extension://*", "safari-web-extension://*", "tauri://*",
    "vscode-*://*", "wails://*"};

/// Nobody can register these in the public DNS. Container engines name the host so, as in host.docker.internal.
constexpr std::array private_names = {"*.localhost", "*.internal", "*.local", "*.localdomain", "*.home.arpa"};

bool matches_any(const auto& patterns, const std::string& text) {
    return std::ranges::any_of(patterns, [&](const std::string& pattern) {
        return pattern == text || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
    });
}

/// The host of "name:port" or "[address]:port". Empty if the text is neither.
std::string host_in(std::string_view authority) {
    authority = authority.substr(0, authority.find_last_not_of("0123456789") + 1).ends_with(':')
                    ? authority.substr(0, authority.rfind(':'))
                    : authority;
    if (authority.starts_with('[') && authority.ends_with(']')) {
        const std::string address(authority.substr(1, authority.size() - 2));
        in6_addr parsed{};
        return inet_pton(AF_INET6, address.c_str(), &parsed) == 1 ? address : "";
    }
    authority.remove_suffix(authority.ends_with('.') ? 1 : 0);
    const bool is_name = authority.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == authority.npos;
    return is_name ? std::string(authority) : "";
}

bool is_ipv4(const std::string& host) {
    in_addr parsed{};
    return inet_pton(AF_INET, host.c_str(), &parsed) == 1;
}

bool is_this_machine(const std::string& host) {
    return host == "localhost" || host.ends_with(".localhost") || host == "::1" || host == "0.0.0.0" ||
           (is_ipv4(host) && host.starts_with("127."));
}

std::string machine_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), HOST_NAME_MAX);
    return lower_case(name.data());
}

/// As a browser writes them: in lower case, and with no slash at the end.
std::vector<std::string> patterns_in(const std::vector<std::string>& lists) {
    std::vector<std::string> patterns;
    for (const std::string& list : lists) {
        for (const std::string& item : split_list(list)) {
            const std::string pattern = lower_case(item);
            patterns.push_back(pattern.ends_with('/') ? pattern.substr(0, pattern.size() - 1) : pattern);
        }
    }
    return patterns;
}

/// Commas separate them, except between double quotes.
std::vector<std::string> keys_in_list(std::string_view list) {
    std::vector<std::string> keys;
    while (!list.empty()) {
        const size_t closing_quote = list.starts_with('"') ? list.find('"', 1) : list.npos;
        const size_t end = closing_quote != list.npos ? closing_quote : std::min(list.find(','), list.size());
        keys.emplace_back(list.substr(0, end).substr(closing_quote != list.npos ? 1 : 0));
        list.remove_prefix(std::min(end + 1, list.size()));
    }
    return keys;
}

/// One on each line, with comments after a # at its start.
std::vector<std::string> keys_in_file(const std::string& path) {
    std::vector<std::string> lines = split_list(read_text(path), "\r\n");
    std::erase_if(lines, [](const std::string& line) { return lower_case(line).starts_with('#'); });
    return lines;
}

/// A source with no key is refused, since the user meant the server to ask for one.
void add_keys(std::vector<std::string>& keys, const std::vector<std::string>& found, const std::string& source) {
    bool has_any = false;
    for (const std::string& text : found) {
        const std::string_view key = jinja::strip(text, jinja::Side::both);
        if (std::ranges::any_of(key, [](unsigned char byte) { return byte < ' '; })) {
            throw bad_input("{} has a key with a control character; expected plain text in UTF-8", source);
        }
        has_any = has_any || !key.empty();
        if (!key.empty() && std::ranges::find(keys, key) == keys.end()) {
            keys.emplace_back(key);
        }
    }
    if (!has_any) {
        throw bad_input("{} has no key; leave it out to ask for none", source);
    }
}

std::string_view bearer_token(std::string_view authorization) {
    const size_t space = authorization.find(' ');
    const bool is_bearer = space != authorization.npos && lower_case(authorization.substr(0, space)) == "bearer";
    return is_bearer ? jinja::strip(authorization.substr(space), jinja::Side::left) : "";
}

}  // namespace

Access::Access(const AccessOptions& options)
    : origins_(patterns_in(options.origins)), hosts_(patterns_in(options.hosts)), own_name_(machine_name()) {
    for (const std::string& list : options.keys) {
        add_keys(keys_, keys_in_list(list), "--api-key");
    }
    for (const std::string& path : options.key_files) {
        add_keys(keys_, keys_in_file(path), "--api-key-file " + path);
    }
}

/// DNS rebinding needs a public name. An address is none, and neither is a single word, such as a container's name.
bool Access::is_private_name(const std::string& authority) const {
    const std::string host = host_in(authority);
    return is_ipv4(host) || host.find(':') != std::string::npos ||
           (!host.empty() && host.find('.') == std::string::npos) || matches_any(private_names, host) ||
           host == own_name_;
}

bool Access::allows_name(const std::string& authority) const {
    return matches_any(hosts_, host_in(authority)) || matches_any(hosts_, authority);
}

/// The server's own page has the request's Host as its origin. So has a foreign page after DNS rebinding, so the name
/// must be one that no stranger can have. "null" is not trusted, since any page gets it by putting itself in a sandbox.
bool Access::allows_origin(const HttpRequest& request) const {
    const std::string origin = lower_case(request.origin.value_or(""));
    const bool is_web = origin.starts_with("http://") || origin.starts_with("https://");
    const std::string authority = is_web ? origin.substr(origin.find("//") + 2) : "";
    const bool is_allowed_name = std::ranges::count(hosts_, "*") == 0 && allows_name(authority);
    const bool may_be_rebound = keys_.empty() && !is_private_name(authority) && !is_allowed_name;
    const bool is_own_page = is_web && authority == lower_case(request.host) && !may_be_rebound;
    return is_own_page || (!keys_.empty() && origins_.empty()) || matches_any(installed_origins, origin) ||
           is_this_machine(host_in(authority)) || matches_any(origins_, origin) ||
           (is_web && (matches_any(origins_, authority) || matches_any(origins_, host_in(authority))));
}

bool Access::allows_host(const HttpRequest& request) const {
    return !keys_.empty() || request.host.empty() || (!request.is_on_loopback && hosts_.empty()) ||
           is_private_name(lower_case(request.host)) || allows_name(lower_case(request.host));
}

void Access::check_sender(const HttpRequest& request) const {
    if (request.origin && !allows_origin(request)) {
        throw Refusal(403,
                      fmt::format("pages from {:.100} may not use this server; start it with --cors-origins and that "
                                  "origin{}",
                                  *request.origin, origins_.empty() ? ", or with --api-key" : ""),
                      "origin_not_allowed");
    }
    if (!allows_host(request)) {
        throw Refusal(403,
                      fmt::format("this server does not answer to the name {:.100}; start it with --allowed-hosts and "
                                  "that name, or with --api-key",
                                  request.host),
                      "host_not_allowed");
    }
}

std::string Access::client_of(const HttpRequest& request) const {
    if (keys_.empty()) {
        return {};
    }
    for (const std::string_view given : {bearer_token(request.authorization), std::string_view(request.api_key)}) {
        const auto found = std::ranges::find_if(keys_, [&](const std::string& key) {
            return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
        });
        if (found != keys_.end()) {
            std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
            SHA256(reinterpret_cast<const unsigned char*>(given.data()), given.size(), hash.data());
            return fmt::format("{:02x}", fmt::join(hash, ""));
        }
    }
    throw Refusal(401, "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"", "invalid_api_key");
}

HttpHeaders Access::cors_headers(const HttpRequest& request) const {
    if (!keys_.empty() && origins_.empty()) {
        return {{"Access-Control-Allow-Origin", "*"}};
    }
    HttpHeaders headers = {{"Vary", "Origin"}};
    if (request.origin && allows_origin(request)) {
        headers.emplace_back("Access-Control-Allow-Origin", *request.origin);
    }
    return headers;
}

}  // namespace moe::program::server
