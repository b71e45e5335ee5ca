#pragma once

#include <cstdint>
#include <filesystem>

#include "libmoe/hub/download/repository.h"
#include "libmoe/hub/hub.h"

namespace moe::hub {

uint64_t total_bytes(const RemoteFiles& files);

/// How much of `files` is not yet in `folder`, whole or in part.
uint64_t missing_bytes(const RemoteFiles& files, const std::filesystem::path& folder);

/// Brings `files` into `folder`, going on from whatever an earlier call left there. A file gets its name only once
/// its size and checksum are right. The caller keeps other writers out of the folder.
void download(Repository& repository, const RemoteFiles& files, const std::filesystem::path& folder,
              const Options& options);

}  // namespace moe::hub
