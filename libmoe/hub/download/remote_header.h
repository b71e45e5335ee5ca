#pragma once

#include <string>

#include "libmoe/hub/download/repository.h"

namespace moe::hub {

/// All of a GGUF file that precedes its weights, by range requests.
std::string download_gguf_header(Repository& repository, const RemoteFile& file, const Options& options);

}  // namespace moe::hub
