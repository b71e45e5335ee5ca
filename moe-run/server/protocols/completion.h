#pragma once

#include "moe-run/server/errand.h"
#include "moe-run/server/protocols/protocol.h"

namespace moe::program::server {

/// Reads the request, and gives its model a job for each choice. Throws if the request is refused.
void start_completion(Errand errand, const Protocol& protocol);

}  // namespace moe::program::server
