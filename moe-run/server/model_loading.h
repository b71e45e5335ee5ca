#pragma once

#include "libmoe/serving/model_pool.h"
#include "moe-run/server/catalog.h"

namespace moe::program::server {

/// Reads the header of one of the catalog's models, and all else that its flags name. The catalog must outlive it.
std::unique_ptr<ModelPool::Loading> begin_loading(Catalog& catalog, const std::string& name);

}  // namespace moe::program::server
