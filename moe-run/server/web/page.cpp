#include "moe-run/server/web/page.h"

namespace moe::program::server {
namespace {

constexpr std::pair<std::string_view, std::string_view> page_files[] = {
#include "page_files.inc"
};

/// The browser then runs no script but these files, and fetches nothing from elsewhere, whatever an answer holds.
constexpr const char* page_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

}  // namespace

std::optional<HttpResponse> page_file(std::string_view path) {
    for (const auto& [name, text] : page_files) {
        if (name == "index.html" ? path == "/" : path == "/page/" + std::string(name)) {
            const std::string type = name.ends_with(".js") ? "javascript" : name.ends_with(".css") ? "css" : "html";
            return HttpResponse{200,
                                std::string(text),
                                "text/" + type + "; charset=utf-8",
                                {{"Content-Security-Policy", page_policy},
                                 {"X-Content-Type-Options", "nosniff"},
                                 {"Referrer-Policy", "no-referrer"},
                                 {"Cache-Control", "no-cache"}}};
        }
    }
    return std::nullopt;
}

}  // namespace moe::program::server
