// The chat page. Its files are a part of the program, and it uses only the public routes.
#pragma once

#include "moe-run/server/http/http.h"

namespace moe::program::server {

/// Nothing for a path that is none of its files.
std::optional<HttpResponse> page_file(std::string_view path);

}  // namespace moe::program::server
