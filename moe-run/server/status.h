#pragma once

#include "libmoe/serving/model_pool.h"

namespace moe::program::server {

/// What the page's live view shows. Its counts run from each model's load.
Json status_of(const ModelPool& pool);

}  // namespace moe::program::server
