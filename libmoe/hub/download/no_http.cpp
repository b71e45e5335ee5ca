// Stands in for http.cpp in a build with MOE_DOWNLOADS off. What is in a cache still opens.
#include "libmoe/hub/download/http.h"

namespace moe::hub {

HttpClient::HttpClient(const std::string& /*endpoint*/, std::string token)
    : curl_(nullptr, nullptr), token_(std::move(token)) {}

Response HttpClient::get(const Request& /*request*/) {
    throw bad_input("this build of libmoe cannot download; build it with MOE_DOWNLOADS on");
}

std::string escape_path(std::string_view path) {
    return std::string(path);
}

}  // namespace moe::hub
