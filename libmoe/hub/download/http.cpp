#include "libmoe/hub/download/http.h"

#include <curl/curl.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <sstream>

#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

constexpr int max_redirects = 10;
constexpr long connect_timeout_seconds = 20;
constexpr long stall_timeout_seconds = 60;
constexpr long receive_buffer_bytes = 512L * 1024;

class Url {
public:
    /// Goes to `reference`, which may be relative to the present address. False if it is malformed.
    bool go_to(const std::string& reference) {
        return curl_url_set(url_.get(), CURLUPART_URL, reference.c_str(), 0) == CURLUE_OK;
    }

    std::string part(CURLUPart which, unsigned flags = 0) const {
        char* text = nullptr;
        curl_url_get(url_.get(), which, &text, flags);
        const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
        return text != nullptr ? text : "";
    }

private:
    std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
};

/// "scheme://host:port", or nothing for what is no HTTP or HTTPS address.
std::string origin_of(const std::string& address) {
    Url url;
    const std::string scheme = url.go_to(address) ? url.part(CURLUPART_SCHEME) : "";
    if (scheme != "http" && scheme != "https") {
        return "";
    }
    return fmt::format("{}://{}:{}", scheme, url.part(CURLUPART_HOST), url.part(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

/// The target of rel="next" in a header such as `<https://host/page2>; rel="next"`.
std::string next_page_in(std::string_view links, const std::string& base) {
    const size_t relation = links.find("rel=\"next\"");
    const size_t open = links.rfind('<', relation);
    const size_t close = links.find('>', open);
    if (relation == std::string_view::npos || close > relation) {
        return "";
    }
    Url url;
    if (!url.go_to(base) || !url.go_to(std::string(links.substr(open + 1, close - open - 1)))) {
        throw failure("{} gave a malformed address for the next page", origin_of(base));
    }
    return url.part(CURLUPART_URL);
}

/// The number at the start of `text`, after any spaces, or else 0.
int64_t leading_number(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    uint32_t number = 0;
    const bool is_vast =
        std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc::result_out_of_range;
    return is_vast ? UINT32_MAX : number;
}

/// `Retry-After` holds seconds or a date.
int64_t seconds_in_retry_after(const std::string& value) {
    const std::time_t date = value.find(':') != std::string::npos ? curl_getdate(value.c_str(), nullptr) : -1;
    return date != -1 ? date - std::time(nullptr) + 1 : leading_number(value);
}

/// `RateLimit` lists quotas such as `"api";r=0;t=55`: no requests remain, and there are new ones in 55 seconds.
int64_t seconds_in_rate_limit(std::string value) {
    std::erase(value, ' ');
    int64_t seconds = 0;
    std::istringstream quotas(value);
    for (std::string quota; std::getline(quotas, quota, ',');) {
        const auto parameter = [&](std::string_view name) {
            const size_t place = quota.find(name);
            return place == std::string::npos ? 0 : leading_number(quota.substr(place + name.size()));
        };
        seconds = std::max(seconds, parameter(";r=") == 0 ? parameter(";t=") : 0);
    }
    return seconds;
}

/// libcurl leaves these variables to its callers.
void choose_certificates(CURL* curl) {
    for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
        if (const char* bundle = std::getenv(variable); bundle != nullptr && *bundle != '\0') {
            curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
            curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
            break;
        }
    }
    if (const char* folder = std::getenv("SSL_CERT_DIR"); folder != nullptr && *folder != '\0') {
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    }
}

/// One request and its answer, with no redirect followed.
class Exchange {
public:
    Exchange(CURL* curl, const Request& request, std::string url)
        : curl_(curl), request_(request), url_(std::move(url)) {}

    Response run(const std::string& token) {
        std::array<char, CURL_ERROR_SIZE> reason = {};
        configure(token);
        curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, reason.data());
        const CURLcode code = curl_easy_perform(curl_);
        curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, nullptr);
        curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 1L);  // The handle outlives this object.
        if (exception_) {
            std::rethrow_exception(exception_);
        }
        if (code != CURLE_OK) {
            fail(code, reason[0] != '\0' ? reason.data() : curl_easy_strerror(code));
        }
        return {status(), next_page_in(links_, url_), std::chrono::seconds(asked_seconds_)};
    }

private:
    void configure(const std::string& token) {
        curl_easy_reset(curl_);
        curl_easy_setopt(curl_, CURLOPT_URL, url_.c_str());
        curl_easy_setopt(curl_, CURLOPT_USERAGENT, "libmoe");
        curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, receive_buffer_bytes);
        curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, connect_timeout_seconds);
        curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_LIMIT, 1L);
        curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_TIME, stall_timeout_seconds);
        curl_easy_setopt(curl_, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(curl_, CURLOPT_HEADERDATA, this);
        curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, on_body);
        curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
        curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, on_tick);
        curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
        curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
        choose_certificates(curl_);
        if (request_.end_byte > 0) {
            const std::string range = fmt::format("{}-{}", request_.first_byte, request_.end_byte - 1);
            curl_easy_setopt(curl_, CURLOPT_RANGE, range.c_str());
        } else if (request_.first_byte > 0) {
            curl_easy_setopt(curl_, CURLOPT_RANGE, fmt::format("{}-", request_.first_byte).c_str());
        }
        if (!token.empty()) {
            curl_easy_setopt(curl_, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
            curl_easy_setopt(curl_, CURLOPT_XOAUTH2_BEARER, token.c_str());
        }
    }

    long status() const {
        long code = 0;
        curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
        return code;
    }

    [[noreturn]] void fail(CURLcode code, std::string_view reason) const {
        if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
            throw Unreachable(
                fmt::format("cannot check the certificate of {} ({}); CURL_CA_BUNDLE names the authorities to trust",
                            origin_of(url_), reason));
        }
        curl_off_t connected_after = 0;
        curl_easy_getinfo(curl_, CURLINFO_PRETRANSFER_TIME_T, &connected_after);
        if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
            code == CURLE_COULDNT_CONNECT || connected_after == 0) {
            throw Unreachable(fmt::format("cannot reach {} ({})", origin_of(url_), reason));
        }
        throw NetworkError(fmt::format("the connection to {} broke ({})", origin_of(url_), reason));
    }

    void take_header(std::string_view line) {
        const std::string upper = upper_case(line);
        const std::string value(line.substr(line.find(':') + 1));
        if (upper.starts_with("LINK:")) {
            links_ += line;
        } else if (upper.starts_with("RETRY-AFTER:")) {
            asked_seconds_ = std::max(asked_seconds_, seconds_in_retry_after(value));
        } else if (upper.starts_with("RATELIMIT:")) {
            asked_seconds_ = std::max(asked_seconds_, seconds_in_rate_limit(value));
        } else if (upper.starts_with("CONTENT-RANGE:") && status() == 206) {
            const size_t digits = std::min(line.find_first_of("0123456789"), line.size());
            std::from_chars(line.data() + digits, line.data() + line.size(), offset_);
        }
    }

    void take_body(std::string_view bytes) {
        if (Response{status(), ""}.ok()) {
            request_.receive(offset_, bytes);
            offset_ += bytes.size();
        }
    }

    /// An exception may not cross libcurl's C frames, so it waits here until libcurl has returned.
    template <class Action>
    static bool guarded(void* self, Action action) noexcept {
        auto& exchange = *static_cast<Exchange*>(self);
        try {
            if (!exchange.exception_) {
                action(exchange);
            }
        } catch (...) {
            exchange.exception_ = std::current_exception();
        }
        return !exchange.exception_;
    }

    static size_t on_header(char* data, size_t /*one*/, size_t count, void* self) {
        return guarded(self, [&](Exchange& exchange) { exchange.take_header({data, count}); }) ? count : 0;
    }

    static size_t on_body(char* data, size_t /*one*/, size_t count, void* self) {
        return guarded(self, [&](Exchange& exchange) { exchange.take_body({data, count}); }) ? count : 0;
    }

    static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
        return guarded(self, [](Exchange& exchange) { exchange.request_.tick(); }) ? 0 : 1;
    }

    CURL* curl_;
    const Request& request_;
    std::string url_;
    std::string links_;
    uint64_t offset_ = 0;
    int64_t asked_seconds_ = 0;
    std::exception_ptr exception_;
};

}  // namespace

HttpClient::HttpClient(const std::string& endpoint, std::string token)
    : curl_(curl_easy_init(), curl_easy_cleanup), home_origin_(origin_of(endpoint)), token_(std::move(token)) {
    if (!curl_) {
        throw failure("cannot start libcurl");
    }
    if (home_origin_.empty()) {
        throw bad_input("the endpoint is '{}', expected an http:// or https:// address", endpoint);
    }
}

Response HttpClient::exchange(const Request& request, const std::string& url) {
    if (token_.empty() || origin_of(url) != home_origin_) {
        return Exchange(curl_.get(), request, url).run("");
    }
    if (!is_alphanumeric(token_, "-._~+/=")) {
        throw bad_input(
            "HF_TOKEN, or else the token of `hf auth login`, holds a space or another character that no access token "
            "has");
    }
    const Response response = Exchange(curl_.get(), request, url).run(token_);
    // The hub turns away a token that has expired, even from what it shows to everyone.
    return response.status == 401 ? Exchange(curl_.get(), request, url).run("") : response;
}

Response HttpClient::get(const Request& request) {
    std::string url = request.url;
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
        const std::string origin = origin_of(url);
        if (origin.empty() || (home_origin_.starts_with("https:") && !origin.starts_with("https:"))) {
            throw failure("{} pointed to an address that is not safe to follow", home_origin_);
        }
        Response response = exchange(request, url);
        if (response.status == 429) {
            throw RateLimited(fmt::format("{} has had too many requests (HTTP 429){}", origin,
                                          token_.empty() ? ", and allows more with HF_TOKEN" : ""),
                              response.asked_pause);
        }
        if (response.status == 408 || response.status >= 500) {
            throw NetworkError(fmt::format("{} is busy or out of order (HTTP {})", origin, response.status),
                               response.asked_pause);
        }
        const char* target = nullptr;
        curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
        if (target == nullptr) {
            return response;
        }
        url = target;
    }
    throw failure("{} redirects more than {} times", request.url, max_redirects);
}

std::string escape_path(std::string_view path) {
    std::string escaped;
    for (const char letter : path) {
        if (is_alphanumeric({&letter, 1}, "-._~/")) {
            escaped += letter;
        } else {
            escaped += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
        }
    }
    return escaped;
}

}  // namespace moe::hub
